#include <array>
#include <cstring>
#include <map>
#include <vector>

#include <dnnl.hpp>
#include <omp.h>

#include <shale/kernels/cpu/gemm.h>
#include <shale/kernels/cpu/thin_gemm.h>
#include <shale/runtime/cpu/processor.h>

namespace shale::kernels::cpu {
namespace {

const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

dnnl::memory describe(const Factor& matrix) {
  const auto type = matrix.stored.dtype == DType::f32 ? dnnl::memory::data_type::f32 : dnnl::memory::data_type::bf16;
  const int64_t stride = matrix.stored.stride;
  const auto strides = matrix.transposed ? dnnl::memory::dims{1, stride} : dnnl::memory::dims{stride, 1};
  return {{{matrix.rows(), matrix.columns()}, type, strides}, engine(), DNNL_MEMORY_NONE};
}

// oneDNN's code for one shape of GEMM, whose addend, if any, is its output.
class Plan {
 public:
  explicit Plan(const Gemm& gemm)
      : a_(describe(gemm.a)), b_(describe(gemm.b)), out_(describe(as_is(gemm.out))), stream_(engine()) {
    arguments_ = {{DNNL_ARG_SRC, a_}, {DNNL_ARG_WEIGHTS, b_}, {DNNL_ARG_DST, out_}};
    dnnl::memory::desc bias;
    if (gemm.bias) {
      arguments_[DNNL_ARG_BIAS] = describe(as_is(gemm.bias));
      bias = arguments_[DNNL_ARG_BIAS].get_desc();
    }
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    if (gemm.addend) {
      dnnl::post_ops sum;
      sum.append_sum();
      attributes.set_post_ops(sum);
    }
#if DNNL_VERSION_MAJOR >= 3
    const dnnl::matmul::primitive_desc chosen(engine(), a_.get_desc(), b_.get_desc(), bias, out_.get_desc(),
                                              attributes);
#else
    const dnnl::matmul::primitive_desc chosen({a_.get_desc(), b_.get_desc(), bias, out_.get_desc()}, attributes,
                                              engine());
#endif
    matmul_ = dnnl::matmul(chosen);
    scratch_ = arguments_[DNNL_ARG_SCRATCHPAD] = dnnl::memory(chosen.scratchpad_desc(), engine(), DNNL_MEMORY_NONE);
    scratch_bytes_ = chosen.scratchpad_desc().get_size();
  }

  void run(const Gemm& gemm) {
    // One buffer serves all of a thread's plans.
    thread_local std::vector<std::byte> scratch;
    scratch.resize(std::max(scratch.size(), scratch_bytes_));
    scratch_.set_data_handle(scratch.data());
    a_.set_data_handle(gemm.a.stored.data);
    b_.set_data_handle(gemm.b.stored.data);
    out_.set_data_handle(gemm.out.data);
    if (gemm.bias) arguments_[DNNL_ARG_BIAS].set_data_handle(gemm.bias.data);
    matmul_.execute(stream_, arguments_);
    stream_.wait();
  }

 private:
  dnnl::memory a_;
  dnnl::memory b_;
  dnnl::memory out_;
  dnnl::memory scratch_;
  size_t scratch_bytes_;
  dnnl::stream stream_;
  std::unordered_map<int, dnnl::memory> arguments_;
  dnnl::matmul matmul_;
};

Plan& plan_for(const Gemm& gemm) {
  // Batches of ever new lengths bring ever new shapes, and each plan holds generated code.
  constexpr size_t most_plans = 512;
  thread_local std::map<std::array<int64_t, 13>, Plan> plans;
  const std::array<int64_t, 13> key{gemm.out.rows,
                                    gemm.out.columns,
                                    gemm.depth(),
                                    gemm.a.stored.stride,
                                    gemm.b.stored.stride,
                                    gemm.out.stride,
                                    gemm.a.transposed,
                                    gemm.b.transposed,
                                    size_of(gemm.a.stored.dtype),
                                    size_of(gemm.out.dtype),
                                    static_cast<bool>(gemm.addend),
                                    static_cast<bool>(gemm.bias),
                                    omp_get_max_threads()};
  if (plans.size() >= most_plans && !plans.contains(key)) plans.clear();
  return plans.try_emplace(key, gemm).first->second;
}

template <class Visit>
void each_row(int64_t rows, Visit visit) {
#pragma omp parallel for if (rows > 64 && omp_get_max_threads() > 1)
  for (int64_t row = 0; row < rows; ++row) visit(row);
}

void run_native(const Gemm& gemm) {
  if (gemm.addend && gemm.addend.data != gemm.out.data) {
    each_row(gemm.out.rows, [&](int64_t row) {
      const View from = gemm.addend.slice_rows(row, 1);
      std::memcpy(gemm.out.slice_rows(row, 1).data, from.data, from.bytes());
    });
  }
  plan_for(gemm).run(gemm);
}

std::span<float> row_of(View floats, int64_t row) {
  return {reinterpret_cast<float*>(floats.slice_rows(row, 1).data), static_cast<size_t>(floats.columns)};
}

View floats_in(std::vector<float>& buffer, int64_t rows, int64_t columns) {
  buffer.resize(larger(std::ssize(buffer), rows * columns));
  return View::dense(reinterpret_cast<std::byte*>(buffer.data()), DType::f32, rows, columns);
}

struct Range {
  int64_t first;
  int64_t count;
};

View block_of(View matrix, Range rows, Range columns) {
  return matrix.slice_rows(rows.first, rows.count).slice_columns(columns.first, columns.count);
}

View widened(View block, std::vector<float>& buffer) {
  const View floats = floats_in(buffer, block.rows, block.columns);
  each_row(block.rows, [&](int64_t row) { widen(block.dtype, block.slice_rows(row, 1).data, row_of(floats, row)); });
  return floats;
}

Factor widened(const Factor& factor, Range rows, Range columns, std::vector<float>& buffer) {
  if (factor.transposed) std::swap(rows, columns);
  return {widened(block_of(factor.stored, rows, columns), buffer), factor.transposed};
}

float scale_of(const Factor& factor) { return factor.scale ? row_of(factor.scale, 0).front() : 1.0F; }

// For dtypes that oneDNN cannot multiply on this processor: fp32 GEMMs on panels widened one at a time.
void run_widened(const Gemm& gemm) {
  constexpr int64_t side = 1024;
  thread_local std::array<std::vector<float>, 3> buffers;
  const auto each_range = [](int64_t size, auto visit) {
    for (int64_t first = 0; first < size; first += side) visit(Range{first, smaller(side, size - first)});
  };
  const float scale = scale_of(gemm.a) * scale_of(gemm.b);
  const bool in_place = gemm.out.dtype == DType::f32 && scale == 1 && !gemm.bias;
  each_range(gemm.out.rows, [&](Range rows) {
    each_range(gemm.out.columns, [&](Range columns) {
      const View out = block_of(gemm.out, rows, columns);
      const View addend = gemm.addend ? block_of(gemm.addend, rows, columns) : View{};
      const View sums = in_place ? out : floats_in(buffers[0], rows.count, columns.count);
      const View start = in_place ? addend : View{};
      each_range(gemm.depth(), [&](Range depth) {
        run_native({widened(gemm.a, rows, depth, buffers[1]), widened(gemm.b, depth, columns, buffers[2]), sums,
                    depth.first > 0 ? sums : start});
      });
      if (in_place) return;
      const View bias = gemm.bias ? block_of(gemm.bias, {0, 1}, columns) : View{};
      each_row(rows.count, [&](int64_t row) {
        const std::span<float> values = row_of(sums, row);
        for (float& value : values) value *= scale;
        finish_row(values, bias, addend ? addend.slice_rows(row, 1) : View{}, out.slice_rows(row, 1));
      });
    });
  });
}

}  // namespace

bool multiplies(DType dtype) {
  static const bool native_bf16 = processor_has_bf16();
  return dtype == DType::f32 || (dtype == DType::bf16 && native_bf16);
}

void run(const Gemm& gemm) {
  if (is_thin(gemm)) return run_thin(gemm);
  multiplies(gemm.a.stored.dtype) ? run_native(gemm) : run_widened(gemm);
}

}  // namespace shale::kernels::cpu
