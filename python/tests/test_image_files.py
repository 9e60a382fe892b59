"""Image files on demand, against Pillow and torchvision."""

import io
import struct
import tarfile

import numpy as np
import pytest
import temper
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import nn
from torchvision import transforms
from torchvision.transforms import CenterCrop, InterpolationMode, Resize

BICUBIC = InterpolationMode.BICUBIC
# Width and height. The last is so tall that Pillow filters it downwards first.
SIZES = [(500, 375), (333, 501), (257, 256), (291, 289), (75, 100), (1, 1), (640, 227), (2, 301)]
KINDS = [
    ("RGB", "JPEG", {}),
    ("RGB", "JPEG", {"subsampling": 0, "quality": 95}),
    ("RGB", "JPEG", {"subsampling": 1}),
    ("RGB", "JPEG", {"progressive": True}),
    ("L", "JPEG", {}),
    ("CMYK", "JPEG", {}),
    ("RGBA", "PNG", {}),
]


def encoded(size, seed, mode="RGB", kind="JPEG", options=None):
    shape = (size[1], size[0], len(mode))
    pixels = np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8)
    file = io.BytesIO()
    Image.frombytes(mode, size, pixels.tobytes()).save(file, kind, **(options or {}))
    return file.getvalue()


def write(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content)


def read_by_temper(data, classes=2, settings=None, **flags):
    """The report, and the bytes of the images."""
    model = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, classes))
    keys = {f"data.{key}": value for key, value in (settings or {}).items()}
    report = temper.evaluate(
        model, data, eps=0, attack="fgsm", save_tensors=True, settings=keys, **flags
    )
    images = load_file(report.folder / "adversarial.safetensors")["images"]
    return report, (images * 255).round().byte()


def read_by_pillow(content, steps):
    image = Image.open(io.BytesIO(content)).convert("RGB")
    return transforms.Compose([*steps, transforms.PILToTensor()])(image)


@pytest.mark.parametrize(
    ("settings", "steps"),
    [
        ({"preprocess": "Res256Crop224"}, [Resize(256), CenterCrop(224)]),
        ({"preprocess": "BicubicRes256Crop224"}, [Resize(256, BICUBIC), CenterCrop(224)]),
        ({"preprocess": "BicubicRes224Crop224"}, [Resize(224, BICUBIC), CenterCrop(224)]),
        ({"preprocess": "crop288"}, [CenterCrop(288)]),
        ({"preprocess": "Res224"}, [Resize([224, 224])]),
        ({"resize": 32, "center_crop": [28, 35]}, [Resize(32), CenterCrop((28, 35))]),
        (
            {"resize": [40, 31], "interpolation": "bicubic", "stream": False},
            [Resize([40, 31], BICUBIC)],
        ),
    ],
)
def test_each_preprocessing_gives_torchvisions_bytes(tmp_path, settings, steps):
    kinds = [(size, KINDS[0]) for size in SIZES]
    kinds += [(size, kind) for size in SIZES[:2] for kind in KINDS[1:]]
    files = [encoded(size, i, *kind) for i, (size, kind) in enumerate(kinds)]
    for i, content in enumerate(files):
        write(tmp_path / f"data/{i % 2}/{i:02}.JPEG", content)
    _, images = read_by_temper("data", settings=settings)
    for ours, content, ((width, height), kind) in zip(images, files, kinds, strict=True):
        # Pillow 13 filters more of the tall images downwards first, and each pass rounds.
        levels = int(height > width and int(Image.__version__.split(".")[0]) >= 13)
        assert (ours.int() - read_by_pillow(content, steps)).abs().max() <= levels, (width, kind)


@pytest.mark.parametrize("stream", [False, True])
def test_cmyk_and_a_png_named_jpeg_decode_as_in_pillow(tmp_path, stream):
    files = [encoded((19, 13), i, *kind) for i, kind in enumerate(KINDS[-4:])]
    for i, content in enumerate(files):
        write(tmp_path / f"data/{i % 2}/{i}.JPEG", content)
    _, images = read_by_temper("data", settings={"stream": stream})
    assert images.equal(torch.stack([read_by_pillow(content, []) for content in files]))


@pytest.mark.parametrize("stream", [False, True])
def test_every_lossless_format_decodes_as_in_pillow(tmp_path, stream):
    noise = Image.open(io.BytesIO(encoded((21, 21), 0, "RGBA", "PNG")))
    kinds = [(mode, "PNG", {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")]
    kinds += [(mode, "TIFF", {"compression": "tiff_lzw"}) for mode in ("1", "L", "P", "RGBA")]
    kinds += [("RGB", "TIFF", {"tiffinfo": {274: turn}}) for turn in range(1, 9)]
    kinds += [(mode, kind, {}) for mode in ("1", "L", "RGB") for kind in ("BMP", "PPM")]
    kinds += [("P", "BMP", {}), ("RGBA", "BMP", {}), ("P", "GIF", {})]
    kinds += [(mode, "WEBP", {"lossless": True}) for mode in ("RGB", "RGBA")]
    files = [tmp_path / f"data/{i % 2}/{i:02}.png" for i in range(len(kinds))]
    for file, (mode, kind, options) in zip(files, kinds, strict=True):
        write(file, b"")
        # The palettes of TIFF and BMP have no alpha.
        source = noise.convert("RGB") if mode == "P" and kind in ("TIFF", "BMP") else noise
        source.convert(mode).save(file, kind, **options)
    _, images = read_by_temper("data", settings={"stream": stream})
    for ours, file, kind in zip(images, files, kinds, strict=True):
        assert ours.equal(read_by_pillow(file.read_bytes(), [])), kind


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_sixteen_bits_give_their_top_byte_or_the_bits_that_are_stated(tmp_path, kind):
    values = np.random.default_rng(0).integers(4096, size=(19, 13), dtype=np.uint16)

    def read(values, **settings):
        for name in "ab":
            write(tmp_path / f"data/{name}/0.png", b"")
            Image.fromarray(values).save(tmp_path / f"data/{name}/0.png", kind)
        return read_by_temper("data", settings=settings)[1][0, 0].numpy()

    assert (read(values * 16) == values // 16).all()
    assert (read(values, bits=12) == (values / 4095 * 255).round()).all()
    with pytest.raises(temper.InputError, match="data.bits"):
        read(values)


def bitmap(bits, masks, height):
    fields = struct.pack(f"<{len(masks)}I", *masks)
    header = struct.pack("<IiiHHI20x", 40, 5, height, 1, bits, 3 * bool(masks))
    start = b"BM" + struct.pack("<8xI", 54 + len(fields))
    return start + header + fields + np.random.default_rng(0).bytes(60)


def test_a_header_that_gives_the_scale_is_heeded(tmp_path):
    files = [bitmap(16, [], 3), bitmap(16, [0xF800, 0x7E0, 0x1F], -3)]
    files += [
        bitmap(32, [0xFF << shift for shift in shifts], 3) for shifts in [(16, 8, 0), (24, 16, 8)]
    ]
    for most in (200, 1023, 32767):
        values = np.random.default_rng(0).integers(most, size=45)
        stored = values.astype(">u2" if most > 255 else "u1").tobytes()
        files += [b"P6 5 3 # a comment\n%d\n" % most + stored]
    for i, content in enumerate(files):
        write(tmp_path / f"data/{i % 2}/{i}.png", content)
    _, images = read_by_temper("data")
    assert images.equal(torch.stack([read_by_pillow(content, []) for content in files]))


def test_cmyk_keeps_the_colours_of_stored_runs_on_request(tmp_path):
    files = [encoded((19, 13), i, "CMYK") for i in range(2)]
    for i, content in enumerate(files):
        write(tmp_path / f"data/{i}/{i}.JPEG", content)
    _, stored = read_by_temper("data", settings={"pillow_cmyk": False})
    assert stored.equal(read_by_temper("data", settings={"resize_to_fill": [13, 19]})[1])
    assert not stored.equal(torch.stack([read_by_pillow(content, []) for content in files]))
    with pytest.raises(temper.InputError, match="cannot be false with Pillow's"):
        read_by_temper("data", settings={"pillow_cmyk": False, "center_crop": 8})


def test_an_unreadable_image_is_named_unless_the_limit_ends_before_it(tmp_path):
    for i in range(4):
        write(tmp_path / f"data/{i % 2}/{i}.jpg", encoded((40, 30), i))
    for content, cause in [(encoded((40, 30), 0)[:-30], "cut short"), (b"<html>", "not an image")]:
        write(tmp_path / "data/1/3.jpg", content)
        with pytest.raises(temper.InputError, match=f"1/3.jpg.*{cause}"):
            read_by_temper("data", settings={"center_crop": 8})
    assert len(read_by_temper("data", settings={"center_crop": 8}, limit=3)[1]) == 3


def test_a_flat_folder_takes_its_labels_from_a_list_or_is_refused(tmp_path):
    files = {name: encoded((9, 9), i) for i, name in enumerate(["a.jpg", "b c.jpg", "d.jpg"])}
    for name, content in files.items():
        write(tmp_path / "data/val" / name, content)
    for data in ("data", "data/val"):
        with pytest.raises(temper.InputError, match="move each into a folder named for its class"):
            read_by_temper(data)
    wanted = torch.stack([read_by_pillow(files[name], []) for name in ("d.jpg", "b c.jpg")])
    for text in ("\ufeffd.jpg 1\r\n\r\nb c.jpg,0\r\n", "./y/d.jpg\rx/b c.jpg"):
        write(tmp_path / "ids.txt", text.encode())
        for data in ("data", "data/val"):
            report, images = read_by_temper(data, settings={"list": "ids.txt"})
            assert images.equal(wanted) and list(report.labels) == [1, 0]
    for text, cause in [
        ("d.jpg 1\ne.jpg 0", "ids.txt:2: .* has no file e.jpg"),
        ("d.jpg 1\nd.jpg 0", "listed twice"),
        ("d.jpg", "neither CLASS/FILE nor FILE LABEL"),
        ("d.jpg,1\na.jpg,", "ids.txt:2: .* neither CLASS/FILE nor FILE LABEL"),
        ("d.jpg 1\na.jpg N/A", "ids.txt:2: 'N/A' is not a whole number"),
        ("d.jpg 0.5\na.jpg 1.0", "ids.txt:1: '0.5' is not a whole number"),
    ]:
        write(tmp_path / "ids.txt", text.encode())
        with pytest.raises(temper.InputError, match=cause):
            read_by_temper("data/val", settings={"list": "ids.txt"})


def test_imagenets_classes_are_known_by_wordnet_id_and_robustbenchs_images_by_name(tmp_path):
    # Three of Imagenette's classes.
    for i, name in enumerate(["n01440764", "n02102040", "n03888257"]):
        write(tmp_path / f"some/{name}/0.jpg", encoded((9, 9), i))
    assert list(read_by_temper("some", 1000)[0].labels) == [0, 217, 701]

    first = ["00015253", "00020685", "00039611"]
    for number in first:
        write(tmp_path / f"val/ILSVRC2012_val_{number}.JPEG", encoded((9, 9), int(number)))
    report, _ = read_by_temper("val", 1000, {"list": "robustbench"}, limit=3)
    assert list(report.labels) == [979, 441, 980]
    with pytest.raises(temper.InputError, match="robustbench:4: .* has no file"):
        read_by_temper("val", 1000, {"list": "robustbench"})

    model = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 1000))
    model[2].bias.data[441] = 100
    assert temper.robustbench.benchmark(
        model, 3, "imagenet", model_name="Salman2020Do_R50", data_dir=".", eps=0
    ) == pytest.approx((1 / 3, 1 / 3))


def write_shard(file, members, mode="w"):
    file.parent.mkdir(exist_ok=True)
    with tarfile.open(file, mode) as shard:
        for name, content in members:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            shard.addfile(member, io.BytesIO(content))


def test_shards_give_the_images_of_class_folders(tmp_path):
    files = [encoded((30 + i, 25), i) for i in range(6)]
    members = []
    for i, content in enumerate(files):
        write(tmp_path / f"folders/{i % 3}/{i}.jpg", content)
        key = "long/" * 30 + f"s{i}"
        members += [
            (f"{key}.cls", b"%d\n" % (i % 3)),
            (f"{key}.jpg", content),
            (f"{key}.json", b""),
        ]
    write_shard(tmp_path / "shards/val-0001.tar", members[12:])
    write_shard(tmp_path / "shards/val-0000.tar", members[:12])
    write_shard(tmp_path / "shards/train-0000.tar", members[:3])
    sizing = {"resize": 16, "center_crop": 14}
    ours, images = read_by_temper("shards", 3, sizing)
    assert ours["data"]["sha256"] == read_by_temper("folders", 3, sizing)[0]["data"]["sha256"]
    assert read_by_temper("shards/val-0001.tar", 3, sizing)[1].equal(images[4:])
    write(tmp_path / "ids.txt", b"x/s5.JPEG\nx/s1.JPEG\n")
    assert read_by_temper("shards", 3, sizing | {"list": "ids.txt"})[1].equal(images[[5, 1]])

    for spoilt, mode, cause in [
        (members[:4], "w", "s1 has no image"),
        ([*members[:3], ("s.cls", b"cat")], "w", "s.cls must hold a whole number"),
        ([*members[:3], ("s.cls", b"1"), ("s.jpg", b"?")], "w", "val-0000.tar: s.jpg: not an"),
        (members, "w:gz", "is compressed"),
    ]:
        write_shard(tmp_path / "shards/val-0000.tar", spoilt, mode)
        with pytest.raises(temper.InputError, match=cause):
            read_by_temper("shards", 3, sizing)
