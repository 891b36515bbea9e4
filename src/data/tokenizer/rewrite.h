#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include <shale/runtime/integers.h>

namespace shale {

// Where a piece of text lies. Some steps put a space at the start of a text, and a text may come in several parts.
enum class TextPlace : uint8_t { starts_text, continues_text, inside };

// A text being edited from left to right.
class Rewrite {
 public:
  // Only with `traced` does original_end work.
  Rewrite(std::string_view original, TextPlace place, bool traced = false)
      : original_(original), place_(place), traced_(traced) {}

  std::string_view original() const { return original_; }
  TextPlace place() const { return place_; }

  // Offsets are those of the original. `start` may not lie before the last edit's `end`.
  void replace(size_t start, size_t end, std::string_view text);
  void insert(size_t at, std::string_view text) { replace(at, at, text); }

  // The edited text, which lives as long as this and the original do.
  std::string_view finish();

  // Where in the original the first `size` bytes of the edited text end. A part of a replacement counts as all of it.
  int64_t original_end(int64_t size) const;

 private:
  struct Edit {
    int64_t start;
    int64_t end;
    int64_t original_end;
  };

  std::string_view original_;
  TextPlace place_;
  bool traced_;
  // What has become of the original's first `taken_` bytes.
  std::string text_;
  size_t taken_ = 0;
  std::vector<Edit> edits_;
};

// A step that changes text: a normalizer, or a part of a pre-tokenizer.
using Rewriter = std::function<void(Rewrite&)>;

}  // namespace shale
