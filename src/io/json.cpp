#include <algorithm>
#include <array>
#include <deque>
#include <limits>
#include <optional>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <shale/io/file.h>
#include <shale/io/json.h>
#include <shale/runtime/error.h>

namespace shale {
namespace {

// The parser knows no NaN or Infinity, so they are respelled as null. `meanings` has an entry for each null.
struct Respelled {
  std::string text;
  std::deque<std::optional<double>> meanings;
};

Respelled respell_as_null(std::string_view text) {
  using Limits = std::numeric_limits<double>;
  using Word = std::pair<std::string_view, std::optional<double>>;
  static constexpr std::array words{Word{"null", std::nullopt}, Word{"NaN", Limits::quiet_NaN()},
                                    Word{"Infinity", Limits::infinity()}, Word{"-Infinity", -Limits::infinity()}};
  Respelled result;
  bool in_string = false;
  while (!text.empty()) {
    const auto* word =
        in_string ? words.end() : std::ranges::find_if(words, [&](const Word& w) { return text.starts_with(w.first); });
    if (word != words.end()) {
      result.text += "null";
      result.meanings.push_back(word->second);
      text.remove_prefix(word->first.size());
      continue;
    }
    const std::string_view piece = text.substr(0, text.front() == '\\' ? 2 : 1);
    in_string = in_string != (piece == "\"");
    result.text += piece;
    text.remove_prefix(piece.size());
  }
  return result;
}

// An iterator that keeps its position outside itself: the parser's events do not say where they happen.
struct Cursor : std::iterator_traits<const char*> {
  using iterator_category = std::input_iterator_tag;

  const char** at;

  char operator*() const { return **at; }
  Cursor& operator++() { return ++*at, *this; }
  bool operator==(const Cursor& other) const { return *at == *other.at; }
};

// Builds the value from the parser's events. The library's own builder has no depth limit, and is quadratic in the
// size of an ordered object.
class Builder {
 public:
  Builder(std::string_view where, int64_t first_line) : where_(where), first_line_(first_line) {}

  Json parse(std::string_view text) {
    text_ = text;
    at_ = text.data();
    if (std::ssize(text) > max_json_bytes) fail(at_, fmt::format("the JSON is over {} MiB", max_json_bytes / mib));
    if (const size_t zero = text.find('\0'); zero != std::string_view::npos) {
      fail(at_ + zero, "there is a zero byte; JSON must be text, saved as UTF-8");
    }
    if (text.find("NaN") != std::string_view::npos || text.find("Infinity") != std::string_view::npos) {
      text_ = respelled_.emplace(respell_as_null(text)).text;
      at_ = text_.data();
    }
    const char* end = at_ + text_.size();
    Json::sax_parse(Cursor{{}, &at_}, Cursor{{}, &end}, this);
    return std::move(root_);
  }

  bool null() {
    if (!respelled_) return add(nullptr);
    const std::optional<double> number = respelled_->meanings.front();
    respelled_->meanings.pop_front();
    return number ? add(*number) : add(nullptr);
  }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*spelling*/) { return add(value); }
  bool string(std::string& value) { return add(value); }
  static bool binary(Json::binary_t& /*not in text*/) { return false; }

  bool start_array(size_t /*size*/) { return open(); }
  bool start_object(size_t /*size*/) { return open(); }
  bool key(std::string& name) {
    open_.back().keys.push_back({name, at_});
    return true;
  }

  bool end_array() { return add(close().values); }
  bool end_object() {
    Container members = close();
    mark_repeats(members);
    Json::object_t object;
    object.reserve(members.keys.size());
    for (size_t i = 0; i < members.keys.size(); ++i) {
      if (!members.keys[i].repeat) object.emplace_back(std::move(members.keys[i].name), std::move(members.values[i]));
    }
    return add(std::move(object));
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/, const Json::exception& error) {
    // The library's message starts with its own position, and may end with a token of any length and any bytes.
    std::string_view reason = error.what();
    reason = reason.substr(0, std::min(reason.find("; last read"), reason.find(" parsing '")));
    const size_t dash = reason.find(" - ");
    reason.remove_prefix(dash != std::string_view::npos ? dash + 3 : reason.find("] ") + 2);
    fail(at_ - (text_.empty() ? 0 : 1), fmt::format("not valid JSON: {}", reason));
  }

 private:
  struct Key {
    std::string name;
    const char* at;
    bool repeat = false;
  };
  struct Container {
    std::vector<Key> keys;
    Json::array_t values;
  };

  [[noreturn]] void fail(const char* at, std::string_view reason) const {
    throw InputError("{}:{}: {}", where_, first_line_ + std::count(text_.data(), at, '\n'), reason);
  }

  bool add(Json value) {
    (open_.empty() ? root_ : open_.back().values.emplace_back()) = std::move(value);
    return true;
  }

  bool open() {
    if (open_.size() == max_json_depth) fail(at_, fmt::format("the JSON is nested over {} deep", max_json_depth));
    open_.emplace_back();
    return true;
  }

  Container close() {
    Container last = std::move(open_.back());
    open_.pop_back();
    return last;
  }

  void mark_repeats(Container& members) const {
    std::vector<std::pair<std::string_view, size_t>> sorted;
    sorted.reserve(members.keys.size());
    for (const Key& key : members.keys) sorted.emplace_back(key.name, sorted.size());
    std::sort(sorted.begin(), sorted.end());
    for (size_t i = 1; i < sorted.size(); ++i) {
      const auto [name, index] = sorted[i];
      if (name != sorted[i - 1].first) continue;
      if (members.values[index] != members.values[sorted[i - 1].second]) {
        fail(members.keys[index].at, fmt::format("the key {:?} is given twice; remove one", name.substr(0, 200)));
      }
      members.keys[index].repeat = true;
    }
  }

  std::string_view where_;
  int64_t first_line_;
  std::string_view text_;
  const char* at_ = nullptr;
  std::optional<Respelled> respelled_;
  std::vector<Container> open_;
  Json root_;
};

}  // namespace

Json parse_json(std::string_view text, std::string_view where, int64_t first_line) {
  return Builder(where, first_line).parse(text);
}

Json read_json(const std::filesystem::path& file) {
  const std::string text = read_file(file, max_json_bytes);
  refuse_lfs_pointer(file, text);
  return parse_json(text, file.native());
}

std::string quote_json(std::string_view text) { return Json(text).dump(); }

}  // namespace shale
