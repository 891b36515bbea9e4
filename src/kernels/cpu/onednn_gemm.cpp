#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <vector>

#include <dnnl.hpp>
#include <omp.h>

#include <shale/kernels/cpu/onednn_gemm.h>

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

}  // namespace

void run_in_onednn(const Gemm& gemm) {
  if (gemm.addend && gemm.addend.data != gemm.out.data) {
#pragma omp parallel for if (gemm.out.rows > 64 && omp_get_max_threads() > 1)
    for (int64_t row = 0; row < gemm.out.rows; ++row) {
      const View from = gemm.addend.slice_rows(row, 1);
      std::memcpy(gemm.out.slice_rows(row, 1).data, from.data, from.bytes());
    }
  }
  plan_for(gemm).run(gemm);
}

}  // namespace shale::kernels::cpu
