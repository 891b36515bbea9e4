#include <algorithm>
#include <charconv>

#include <shale/data/chat/jinja/syntax.h>
#include <shale/data/tokenizer/unicode.h>

namespace shale::jinja {
namespace {

using Type = Token::Type;
constexpr size_t npos = std::string_view::npos;

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_name_part(char c) { return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

// Jinja reads every line end as LF, and drops the last one.
std::string with_plain_line_ends(std::string_view source) {
  std::string plain;
  for (size_t i = 0; i < source.size(); ++i) {
    if (!source.substr(i).starts_with("\r\n")) plain += source[i] == '\r' ? '\n' : source[i];
  }
  if (plain.ends_with('\n')) plain.pop_back();
  return plain;
}

class Lexer {
 public:
  Lexer(std::string_view source, int& line) : source_(with_plain_line_ends(source)), rest_(source_), line_(line) {}

  std::vector<Token> run() {
    if (const size_t bad = find_invalid_utf8(rest_); bad != npos) {
      take(bad);
      throw InputError("the template is not valid UTF-8");
    }
    while (!rest_.empty()) read_text_and_tag();
    add(Type::end, "the end");
    return std::move(tokens_);
  }

 private:
  char peek(size_t offset = 0) const { return offset < rest_.size() ? rest_[offset] : '\0'; }
  std::string_view take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    rest_.remove_prefix(taken.size());
    return taken;
  }
  bool accept(std::string_view text) { return rest_.starts_with(text) && !take(text.size()).empty(); }
  void skip_space() { take(rest_.size() - strip(rest_, Side::left).size()); }
  void add(Type type, std::string_view text) { tokens_.push_back({type, line_, std::string(text)}); }

  void read_text_and_tag() {
    const bool at_line_start = rest_.size() == source_.size() || rest_.data()[-1] == '\n';
    size_t start = rest_.find('{');
    while (start != npos && std::string_view("{%#").find(peek(start + 1)) == npos) start = rest_.find('{', start + 1);
    std::string_view text = take(start);
    const char kind = peek(1);
    take(2);
    if (accept("-")) {
      text = strip(text, Side::right);
    } else if (!accept("+") && (kind == '%' || kind == '#')) {
      // lstrip_blocks
      const size_t last_line = text.rfind('\n') + 1;
      if ((last_line > 0 || at_line_start) && strip(text.substr(last_line), Side::left).empty()) {
        text = text.substr(0, last_line);
      }
    }
    if (!text.empty()) add(Type::text, text);
    if (kind == '#') {
      const size_t end = rest_.find("#}");
      if (end == npos) throw InputError("the comment is not closed");
      take(end > 0 && (rest_[end - 1] == '-' || rest_[end - 1] == '+') ? end - 1 : end);
      accept_close("#}");
    } else if (start != npos) {
      read_tag(kind == '{');
    }
  }

  bool accept_close(std::string_view close) {
    const char sign = peek() == '-' || (peek() == '+' && close != "}}") ? peek() : '\0';
    if (!rest_.substr(sign != '\0' ? 1 : 0).starts_with(close)) return false;
    take(sign != '\0' ? 3 : 2);
    if (sign == '-') skip_space();
    // trim_blocks
    if (sign == '\0' && close != "}}") accept("\n");
    return true;
  }

  void read_tag(bool prints) {
    add(prints ? Type::open_print : Type::open_tag, prints ? "{{" : "{%");
    const std::string_view close = prints ? "}}" : "%}";
    int braces = 0;
    for (skip_space(); !rest_.empty(); skip_space()) {
      if (const int line = line_; braces == 0 && accept_close(close)) {
        return tokens_.push_back({Type::close, line, std::string(close)});
      }
      if (peek() == '"' || peek() == '\'') {
        read_string();
      } else if (is_digit(peek())) {
        read_number();
      } else if (is_name_part(peek())) {
        add(Type::name, take(std::ranges::find_if_not(rest_, is_name_part) - rest_.begin()));
      } else {
        braces += peek() == '{' ? 1 : peek() == '}' && braces > 0 ? -1 : 0;
        const std::string_view two = rest_.substr(0, 2);
        const bool is_pair = two == "==" || two == "!=" || two == "<=" || two == ">=" || two == "//" || two == "**";
        add(Type::symbol, take(is_pair ? 2 : first_character(rest_).size));
      }
    }
  }

  void read_number() {
    size_t end = 0;
    const auto digits_after = [&](size_t skipped) {
      if (!is_digit(peek(end + skipped))) return;
      for (end += skipped; is_digit(peek(end));) ++end;
    };
    digits_after(0);
    // In `rows.0.1`, the numbers are indices.
    if (rest_.data()[-1] != '.') {
      if (peek(end) == '.') digits_after(1);
      if (peek(end) == 'e' || peek(end) == 'E') digits_after(peek(end + 1) == '-' || peek(end + 1) == '+' ? 2 : 1);
    }
    add(Type::number, take(end));
  }

  void read_string() {
    const std::string_view quote = take(1);
    const int first_line = line_;
    std::string text;
    while (!accept(quote)) {
      if (rest_.empty()) {
        line_ = first_line;
        throw InputError("the string is not closed");
      }
      if (accept("\\")) {
        read_escape(text);
      } else {
        text += take(1);
      }
    }
    add(Type::string, text);
  }

  void read_escape(std::string& text) {
    const char letter = peek();
    const bool is_octal = letter >= '0' && letter <= '7';
    if (const size_t at = std::string_view("\\'\"abfnrtv").find(letter); at != npos) {
      take(1);
      text += "\\'\"\a\b\f\n\r\t\v"[at];
    } else if (is_octal || letter == 'x' || letter == 'u' || letter == 'U') {
      const std::string_view digits = is_octal ? rest_.substr(0, 3)
                                               : rest_.substr(1, letter == 'x'   ? 2
                                                                 : letter == 'u' ? 4
                                                                                 : 8);
      uint32_t code = 0;
      const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, is_octal ? 8 : 16).ptr;
      if ((!is_octal && end != digits.data() + digits.size()) || code > 0x10ffff || (code >= 0xd800 && code < 0xe000)) {
        throw InputError("the escape \\{} does not give a character", letter);
      }
      take(end - rest_.data());
      append_character(text, static_cast<int32_t>(code));
    } else if (letter == 'N' || static_cast<uint8_t>(letter) >= 0x80) {
      throw InputError("the escape \\{} is not supported", take(first_character(rest_).size));
    } else if (!accept("\n")) {
      text += '\\';
    }
  }

  std::string source_;
  std::string_view rest_;
  int& line_;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> lex(std::string_view source, int& line) { return Lexer(source, line).run(); }

}  // namespace shale::jinja
