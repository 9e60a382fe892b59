#include <temper/kernels/cpu/attention.h>
#include <temper/kernels/cpu/parallel.h>
#include <temper/kernels/cpu/products.h>
#include <temper/kernels/cpu/rows.h>

#include <ATen/ATen.h>
#include <ATen/ceil_div.h>
#include <torch/csrc/autograd/custom_function.h>

namespace temper::kernels::cpu {
namespace {

int64_t whole_vectors(int64_t count) { return at::round_up<int64_t>(count, kWidestVector); }

struct Matrix {
  float* data;
  int64_t rows;
  int64_t columns;
  int64_t row_stride;
  int64_t column_stride = 1;

  /// One head's matrix in an N×heads×tokens×width tensor.
  static Matrix head(const at::Tensor& all, int64_t index) {
    return {all.data_ptr<float>() + index / all.size(1) * all.stride(0) +
                index % all.size(1) * all.stride(1),
            all.size(2), all.size(3), all.stride(2), all.stride(3)};
  }

  Matrix transposed() const { return {data, columns, rows, column_stride, row_stride}; }

  void copy_to(const Matrix& to, float scale = 1) const {
    if (column_stride == 1 && to.row_stride == 1)
      return transpose({rows, columns}, data, row_stride, scale, to.data, to.column_stride);
    if (row_stride == 1 && to.column_stride == 1)
      return transpose({columns, rows}, data, column_stride, scale, to.data, to.row_stride);
    for (int64_t row = 0; row < rows; ++row) {
      const float* read = data + row * row_stride;
      float* written = to.data + row * to.row_stride;
      if (column_stride == 1 && to.column_stride == 1 && scale == 1) {
        std::copy_n(read, columns, written);
        continue;
      }
      for (int64_t i = 0; i < columns; ++i)
        written[i * to.column_stride] = scale * read[i * column_stride];
    }
  }
};

/// Products of matrices with any strides, and one thread's buffers for them.
class Multiplier {
 public:
  /// The result's rows are filled up to whole vectors with zeros. It lies at `place`, if given.
  Matrix product(const Matrix& left, const Matrix& right, float* place = nullptr) {
    const int64_t inputs = left.columns;
    const int64_t outputs = whole_vectors(right.columns);
    panels_.resize(std::max<size_t>(panels_.size(), inputs * outputs));
    for (int64_t first = 0; first < outputs; first += kWidestVector) {
      Matrix part = right;
      part.data += first * right.column_stride;
      part.columns = std::min(kWidestVector, right.columns - first);
      float* panel = panels_.data() + first * inputs;
      if (part.columns < kWidestVector || part.rows < inputs)
        std::fill_n(panel, inputs * kWidestVector, 0);
      part.copy_to(dense(panel, inputs, kWidestVector));
    }
    const float* rows = left.data;
    if (left.column_stride != 1 || left.row_stride != inputs) {
      left_.resize(left.rows * inputs);
      left.copy_to(dense(left_.data(), left.rows, inputs));
      rows = left_.data();
    }
    if (!place) {
      result_.resize(std::max<size_t>(result_.size(), left.rows * outputs));
      place = result_.data();
    }
    multiply({rows, panels_.data(), place, left.rows, inputs, outputs});
    return {place, left.rows, right.columns, outputs};
  }

  static Matrix dense(float* data, int64_t rows, int64_t columns) {
    return {data, rows, columns, columns};
  }

 private:
  std::vector<float> left_;
  std::vector<float> panels_;
  std::vector<float> result_;
};

/// Token by token in memory, as the linear layers around attention have it.
at::Tensor empty_heads(const at::Tensor& like, int64_t width) {
  return at::empty({like.size(0), like.size(2), like.size(1), width}, at::kFloat).transpose(1, 2);
}

struct Attention : torch::autograd::Function<Attention> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& queries,
                            const at::Tensor& keys, const at::Tensor& values, double scale,
                            Workspace* workspace) {
    const Rows rows{queries.size(2), whole_vectors(keys.size(2))};
    const int64_t heads = queries.size(0) * queries.size(1);
    const auto weights = workspace->take({heads, rows.count * rows.width}, at::kFloat);
    auto output = empty_heads(queries, values.size(3));
    parallel_for(heads, INT_MAX, [&](int64_t begin, int64_t end) {
      Multiplier own;
      std::vector<float> buffer(rows.count * queries.size(3));
      const auto scaled = Multiplier::dense(buffer.data(), rows.count, queries.size(3));
      for (int64_t i = begin; i < end; ++i) {
        float* scores = weights.data_ptr<float>() + i * weights.size(1);
        Matrix::head(queries, i).copy_to(scaled, static_cast<float>(scale));
        own.product(scaled, Matrix::head(keys, i).transposed(), scores);
        for (float* row = scores; row < scores + weights.size(1); row += rows.width)
          std::fill(row + keys.size(2), row + rows.width, -1e30F);
        softmax(rows, scores);
        own.product(Multiplier::dense(scores, rows.count, rows.width), Matrix::head(values, i))
            .copy_to(Matrix::head(output, i));
      }
    });
    context->save_for_backward({queries, keys, values, weights});
    context->saved_data["scale"] = scale;
    return output;
  }

  static std::vector<at::Tensor> backward(torch::autograd::AutogradContext* context,
                                          const std::vector<at::Tensor>& given) {
    const auto saved = context->get_saved_variables();
    const at::Tensor& queries = saved[0];
    const at::Tensor& keys = saved[1];
    const at::Tensor& values = saved[2];
    const at::Tensor& weights = saved[3];
    const auto scale = static_cast<float>(context->saved_data["scale"].toDouble());
    const Rows rows{queries.size(2), whole_vectors(keys.size(2))};
    const auto to_queries = empty_heads(queries, queries.size(3));
    const auto to_keys = empty_heads(keys, keys.size(3));
    const auto to_values = empty_heads(values, values.size(3));
    parallel_for(weights.size(0), INT_MAX, [&](int64_t begin, int64_t end) {
      Multiplier own;
      std::vector<float> buffer(weights.size(1));
      for (int64_t i = begin; i < end; ++i) {
        const Matrix attended{weights.data_ptr<float>() + i * weights.size(1), rows.count,
                              keys.size(2), rows.width};
        const auto gradient = Matrix::head(given[0], i);
        // Transposed, so that the large matrix is read along its rows.
        own.product(gradient.transposed(), attended)
            .copy_to(Matrix::head(to_values, i).transposed());
        const auto to_scores =
            own.product(gradient, Matrix::head(values, i).transposed(), buffer.data());
        softmax_backward(rows, attended.data, to_scores.data);
        own.product(Multiplier::dense(to_scores.data, rows.count, rows.width),
                    Matrix::head(keys, i))
            .copy_to(Matrix::head(to_queries, i), scale);
        own.product(Matrix::head(queries, i).transposed(), to_scores)
            .copy_to(Matrix::head(to_keys, i).transposed(), scale);
      }
    });
    return {to_queries, to_keys, to_values, {}, {}};
  }
};

}  // namespace

at::Tensor attention(const at::Tensor& queries, const at::Tensor& keys, const at::Tensor& values,
                     double scale, Workspace& workspace) {
  // Beyond this, the weights leave the cache, and take more memory than all other layers.
  constexpr int64_t kMostTokens = 600;
  for (const auto& each : {queries, keys, values}) {
    if (each.dim() != 4 || each.scalar_type() != at::kFloat || each.numel() == 0 ||
        each.size(2) > kMostTokens || each.sizes().slice(0, 2) != queries.sizes().slice(0, 2))
      return {};
  }
  return Attention::apply(queries, keys, values, scale, &workspace);
}

}  // namespace temper::kernels::cpu
