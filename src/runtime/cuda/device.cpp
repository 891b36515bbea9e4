#include <algorithm>

#include <nvtx3/nvToolsExt.h>

#include <shale/runtime/cuda/device.h>
#include <shale/runtime/cuda/memory.h>
#include <shale/runtime/cuda/nccl.h>
#include <shale/runtime/world.h>

namespace shale::cuda {
namespace {

cudaEvent_t native_event(const Event& event) { return static_cast<cudaEvent_t>(event.get()); }

class GpuStream final : public Stream {
 public:
  // Lower numbers come first, and are clamped to what the GPU has.
  explicit GpuStream(int priority) {
    check(cudaStreamCreateWithPriority(&stream_, cudaStreamNonBlocking, priority), "cudaStreamCreate");
  }
  ~GpuStream() override {
    cudaStreamSynchronize(stream_);
    cudaStreamDestroy(stream_);
  }

  cudaStream_t get() const { return stream_; }

  Event record() override { return record_with(cudaEventDisableTiming); }
  void wait(const Event& event) override {
    check(cudaStreamWaitEvent(stream_, native_event(event)), "cudaStreamWaitEvent");
  }
  bool reached(const Event& event) const override {
    check(cudaSetDevice(gpu_), "cudaSetDevice");
    const cudaError_t status = cudaEventQuery(native_event(event));
    if (status != cudaErrorNotReady) check(status, "work on the GPU");
    return status == cudaSuccess;
  }
  void synchronize() override { check(cudaStreamSynchronize(stream_), "work on the GPU"); }

  std::function<double()> timed(const std::function<void()>& queue_work) override {
    const Event start = record_with(cudaEventDefault);
    queue_work();
    return [start, end = record_with(cudaEventDefault)] {
      float milliseconds = 0;
      check(cudaEventElapsedTime(&milliseconds, native_event(start), native_event(end)), "cudaEventElapsedTime");
      return milliseconds / 1e3;
    };
  }

 private:
  // CUDA lets an event be destroyed while streams still wait for it.
  Event record_with(unsigned flags) {
    cudaEvent_t created = nullptr;
    check(cudaEventCreateWithFlags(&created, flags), "cudaEventCreate");
    Event event(created, cudaEventDestroy);
    check(cudaEventRecord(created, stream_), "cudaEventRecord");
    return event;
  }

  int gpu_ = current_gpu();
  cudaStream_t stream_ = nullptr;
};

// Collectives come first: other ranks wait for them, and a GEMM would otherwise keep every multiprocessor.
Device::Streams make_streams() {
  return {std::make_unique<GpuStream>(0), std::make_unique<GpuStream>(-1), std::make_unique<GpuStream>(-1)};
}

std::string version_text(int version) { return fmt::format("{}.{}", version / 1000, version % 1000 / 10); }

}  // namespace

void check(cudaError_t status, const char* call) {
  if (status != cudaSuccess) throw Error("{} failed: {}", call, cudaGetErrorString(status));
}

int current_gpu() {
  int gpu = 0;
  check(cudaGetDevice(&gpu), "cudaGetDevice");
  return gpu;
}

cudaStream_t native(Stream& stream) { return static_cast<GpuStream&>(stream).get(); }

GpuDevice::GpuDevice(std::string kernel_libraries)
    : Device(make_gpu_allocator(), make_streams()), kernel_libraries_(std::move(kernel_libraries)) {
  check(cudaGetDeviceProperties(&properties_, gpu_), "cudaGetDeviceProperties");
  check(cudaMallocHost(&reinterpret_cast<void*&>(pinned_), segment_read_.size() * segment_bytes), "cudaMallocHost");
}

GpuDevice::~GpuDevice() {
  cudaDeviceSynchronize();
  forget_tasks();
  cudaFreeHost(pinned_);
}

std::string GpuDevice::description() const {
  return fmt::format("cuda ({}, {} GiB{})", properties_.name, properties_.totalGlobalMem / gib,
                     shared_ ? "; ranks share a GPU, which is slow" : "");
}

std::string GpuDevice::libraries() const {
  int driver = 0;
  int runtime = 0;
  check(cudaDriverGetVersion(&driver), "cudaDriverGetVersion");
  check(cudaRuntimeGetVersion(&runtime), "cudaRuntimeGetVersion");
  return fmt::format("CUDA {} on a driver for {}, {}, {}", version_text(runtime), version_text(driver),
                     kernel_libraries_, nccl_version());
}

std::unique_ptr<Communicator> GpuDevice::connect(const World& world) {
  std::vector<std::string> gpus = world.all_gather({properties_.uuid.bytes, sizeof(properties_.uuid.bytes)});
  std::ranges::sort(gpus);
  shared_ = std::ranges::adjacent_find(gpus) != gpus.end();
  return connect_over_nccl(world, shared_);
}

void GpuDevice::upload(std::span<const std::byte> from, std::byte* to) {
  while (!from.empty()) {
    if (segment_used_ == segment_bytes) {
      segment_read_[segment_] = compute_stream().record();
      segment_ = (segment_ + 1) % segment_read_.size();
      segment_used_ = 0;
      if (const Event& read = segment_read_[segment_]) check(cudaEventSynchronize(native_event(read)), "an upload");
    }
    const int64_t bytes = smaller(std::ssize(from), segment_bytes - segment_used_);
    std::byte* staged = pinned_ + segment_ * segment_bytes + segment_used_;
    std::copy_n(from.data(), bytes, staged);
    check(cudaMemcpyAsync(to, staged, bytes, cudaMemcpyHostToDevice, native(compute_stream())), "cudaMemcpyAsync");
    segment_used_ += round_up(bytes, Allocator::alignment);
    from = from.subspan(bytes);
    to += bytes;
  }
}

void GpuDevice::download(const std::byte* from, std::span<std::byte> to) {
  check(cudaMemcpyAsync(to.data(), from, to.size(), cudaMemcpyDeviceToHost, native(compute_stream())),
        "work on the GPU");
  compute_stream().synchronize();
}

void GpuDevice::download_aside(const std::byte* from, std::span<std::byte> to) const {
  check(cudaSetDevice(gpu_), "cudaSetDevice");
  check(cudaMemcpyAsync(to.data(), from, to.size(), cudaMemcpyDeviceToHost, cudaStreamPerThread), "cudaMemcpyAsync");
  check(cudaStreamSynchronize(cudaStreamPerThread), "a download");
}

// Ranges of units overlap, so they cannot be NVTX's pushed and popped kind.
std::shared_ptr<void> GpuDevice::annotate(const std::string& name) {
  return {nullptr, [range = nvtxRangeStartA(name.c_str())](void* /*nothing*/) { nvtxRangeEnd(range); }};
}

}  // namespace shale::cuda
