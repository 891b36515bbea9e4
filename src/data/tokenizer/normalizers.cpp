#include <shale/data/tokenizer/normalizers.h>
#include <shale/data/tokenizer/unicode.h>

namespace shale {
namespace {

// Hands `change` each character that is followed by marks or is not ASCII, decomposed together with its marks.
// Working on these alone keeps offsets exact, and leaves most text untouched.
template <class Change>
void change_clusters(Rewrite& text, Change change) {
  const std::string_view original = text.original();
  Cluster cluster;
  for (size_t at = 0; at < original.size();) {
    const size_t plain_end = skip_ascii(original, at);
    if (plain_end == original.size()) return;
    // The last of a run of ASCII may take an accent.
    const size_t start = plain_end > at ? plain_end - 1 : at;
    at = start + cluster.read(original.substr(start));
    change(cluster);
    const std::string_view result = cluster.text();
    if (result != original.substr(start, at - start)) text.replace(start, at, result);
  }
}

bool is_chinese(int32_t code) {
  return code >= 0x3400 && (code <= 0x4dbf || within(code, 0x4e00, 0x9fff) || within(code, 0xf900, 0xfaff) ||
                            within(code, 0x20000, 0x2a6df) || within(code, 0x2a700, 0x2b81f) ||
                            within(code, 0x2b920, 0x2ceaf) || within(code, 0x2f800, 0x2fa1f));
}

}  // namespace

void compose(Rewrite& text) {
  change_clusters(text, [](Cluster& cluster) { cluster.compose(); });
}

Rewriter prepend(std::string prefix) {
  return [prefix = std::move(prefix)](Rewrite& text) {
    if (text.place() != TextPlace::continues_text) text.insert(0, prefix);
  };
}

Rewriter replace_matches(Regex pattern, std::string replacement) {
  return [pattern = std::move(pattern), replacement = std::move(replacement)](Rewrite& text) {
    pattern.find_all(text.original(), [&](size_t start, size_t end) { text.replace(start, end, replacement); });
  };
}

void clean_text(Rewrite& text) {
  for_each_character(text.original(), [&](int32_t code, size_t start, size_t end) {
    if (within(code, ' ', '~')) return;
    if (code == 0xfffd || (is_control(code) && code != '\t' && code != '\n' && code != '\r')) {
      text.replace(start, end, "");
    } else if (is_space(code)) {
      text.replace(start, end, " ");
    }
  });
}

void space_out_chinese(Rewrite& text) {
  for_each_character(text.original(), [&](int32_t code, size_t start, size_t end) {
    if (!is_chinese(code)) return;
    text.insert(start, " ");
    text.insert(end, " ");
  });
}

void strip_accents(Rewrite& text) {
  change_clusters(text, [](Cluster& cluster) { cluster.remove_accents(); });
}

void lowercase(Rewrite& text) {
  for_each_character(text.original(), [&](int32_t code, size_t start, size_t end) {
    if (code < 0x80 && !within(code, 'A', 'Z')) return;
    if (const std::optional<std::string> lower = lowercase_of(code)) text.replace(start, end, *lower);
  });
}

}  // namespace shale
