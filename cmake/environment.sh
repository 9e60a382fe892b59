# shellcheck shell=bash
# Creates conda environments for ./run, bench/run and .ci/run.

# quietly LOG COMMAND...: shows the command's output only if it fails.
quietly() {
  local log=$1
  shift
  "$@" >"$log" 2>&1 || {
    cat "$log" >&2
    return 1
  }
}

# with_opencv PREFIX: ./run's environment and OpenCV, which an example and its header's test need.
with_opencv() {
  { cat environment.yml && echo "  - libopencv"; } >"$1.yml"
  ensure_environment "$1.yml" "$1"
}

# ensure_environment FILE PREFIX: makes PREFIX hold what FILE lists.
ensure_environment() {
  local file=$1 prefix=$2 manager
  cmp -s "$file" "$prefix/.created" && return
  manager=$(type -P micromamba mamba conda | head -n 1) || true
  manager=${manager:-${MAMBA_EXE:-${CONDA_EXE:-}}}
  if [[ -z $manager ]]; then
    echo "Temper's dependencies come from conda-forge: install micromamba, mamba or conda first" >&2
    return 1
  fi
  echo "Creating $prefix from $file; this happens once." >&2
  rm -rf "$prefix"
  mkdir -p "$(dirname "$prefix")"
  quietly "$prefix.log" "$manager" env create --yes --prefix "$prefix" --file "$file"
  cp "$file" "$prefix/.created"
}
