#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include <shale/data/formats/byte_source.h>
#include <shale/io/file.h>
#include <shale/runtime/error.h>

namespace shale {
namespace {

namespace fs = std::filesystem;

class Plain : public ByteSource {
 public:
  explicit Plain(const fs::path& file) : file_(file), size_(file_.size()) {}

  size_t read(std::span<char> buffer) override {
    buffer = buffer.first(smaller(std::ssize(buffer), size_ - offset_));
    file_.read(offset_, std::as_writable_bytes(buffer));
    offset_ += std::ssize(buffer);
    return buffer.size();
  }
  int64_t file_offset() const override { return offset_; }

 private:
  File file_;
  int64_t size_;
  int64_t offset_ = 0;
};

// What one call of a decompressor did.
struct Expansion {
  size_t taken;
  size_t given;
  bool ended_stream;
  // Null unless it failed.
  const char* fault;
};

class Gzip {
 public:
  static constexpr auto name = "gzip";

  Gzip() {
    constexpr int with_gzip_header = 16;
    if (inflateInit2(&stream_, MAX_WBITS + with_gzip_header) != Z_OK) throw std::bad_alloc();
  }
  ~Gzip() { inflateEnd(&stream_); }
  Gzip(const Gzip&) = delete;
  Gzip& operator=(const Gzip&) = delete;

  Expansion expand(std::span<const char> input, std::span<char> output) {
    stream_.next_in = reinterpret_cast<const Bytef*>(input.data());
    stream_.avail_in = input.size();
    stream_.next_out = reinterpret_cast<Bytef*>(output.data());
    stream_.avail_out = output.size();
    const int status = inflate(&stream_, Z_NO_FLUSH);
    if (status == Z_MEM_ERROR) throw std::bad_alloc();
    if (status == Z_STREAM_END) inflateReset(&stream_);
    return {input.size() - stream_.avail_in, output.size() - stream_.avail_out, status == Z_STREAM_END, stream_.msg};
  }

 private:
  z_stream stream_{};
};

class Zstd {
 public:
  static constexpr auto name = "zstd";

  Zstd() {
    if (!stream_) throw std::bad_alloc();
    // Some corpora are published with --long=31. Only such a file takes that much memory.
    ZSTD_DCtx_setParameter(stream_.get(), ZSTD_d_windowLogMax, 31);
  }

  Expansion expand(std::span<const char> input, std::span<char> output) {
    ZSTD_inBuffer from{input.data(), input.size(), 0};
    ZSTD_outBuffer to{output.data(), output.size(), 0};
    const size_t status = ZSTD_decompressStream(stream_.get(), &to, &from);
    return {from.pos, to.pos, status == 0, ZSTD_isError(status) != 0 ? ZSTD_getErrorName(status) : nullptr};
  }

 private:
  std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> stream_{ZSTD_createDCtx(), ZSTD_freeDCtx};
};

template <class Decompressor>
class Compressed : public ByteSource {
 public:
  explicit Compressed(const fs::path& file) : path_(file), file_(file) {}

  size_t read(std::span<char> buffer) override {
    for (;;) {
      if (input_.empty()) input_ = std::span(block_).first(file_.read(block_));
      if (input_.empty() && between_streams_) return 0;
      const Expansion step = decompressor_.expand(input_, buffer);
      if (step.fault != nullptr) {
        throw InputError("{} is damaged, or is not {} data: {}; get it again, or correct its extension", path_.native(),
                         Decompressor::name, step.fault);
      }
      if (input_.empty() && step.given == 0 && !step.ended_stream) {
        throw InputError("{} is cut short; download or compress it again", path_.native());
      }
      input_ = input_.subspan(step.taken);
      between_streams_ = step.ended_stream;
      if (step.given > 0) return step.given;
    }
  }
  int64_t file_offset() const override { return file_.file_offset(); }

 private:
  fs::path path_;
  Plain file_;
  Decompressor decompressor_;
  std::string block_ = std::string(64 * kib, '\0');
  std::span<const char> input_;
  bool between_streams_ = false;
};

}  // namespace

std::unique_ptr<ByteSource> read_plain(const fs::path& file) { return std::make_unique<Plain>(file); }
std::unique_ptr<ByteSource> read_gzip(const fs::path& file) { return std::make_unique<Compressed<Gzip>>(file); }
std::unique_ptr<ByteSource> read_zstd(const fs::path& file) { return std::make_unique<Compressed<Zstd>>(file); }

}  // namespace shale
