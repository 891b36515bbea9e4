#include <algorithm>

#include <shale/data/counted.h>
#include <shale/data/formats/records.h>

namespace shale {
namespace {

constexpr size_t npos = std::string_view::npos;

// These move `text` to what follows the cell, or to its end.
std::string take_plain_cell(std::string_view& text, char delimiter) {
  std::string cell(text.begin(),
                   std::ranges::find_if(text, [&](char byte) { return byte == delimiter || byte == '\n'; }));
  text.remove_prefix(cell.size());
  return cell;
}

std::string take_quoted_cell(std::string_view& text) {
  std::string cell;
  while (true) {
    const size_t quote = text.find('"', 1);
    cell += text.substr(1, quote - 1);
    text.remove_prefix(quote == npos ? text.size() : quote + 1);
    if (!text.starts_with('"')) return cell;
    cell += '"';
  }
}

}  // namespace

Records split_records(std::string_view text, int64_t first_line, bool ends_file, const Dialect& dialect,
                      size_t columns) {
  Records records;
  Record record{first_line};
  const auto failed = [&](std::string reason) {
    records.fault = {record.line, std::move(reason)};
    return std::move(records);
  };
  for (std::string_view rest = text; !rest.empty();) {
    while (dialect.spaced && !record.cells.empty() && rest.starts_with(' ')) rest.remove_prefix(1);
    const bool quoted = dialect.quotes != Dialect::Quotes::none && rest.starts_with('"');
    const std::string& cell =
        record.cells.emplace_back(quoted ? take_quoted_cell(rest) : take_plain_cell(rest, dialect.delimiter));
    // A file's last line always has its newline.
    if (rest.empty()) return ends_file ? failed("a quote is never closed; the file may be cut short") : records;
    const char next = rest.front();
    rest.remove_prefix(1);
    const bool stray_quote = !quoted && dialect.quotes == Dialect::Quotes::strict && cell.find('"') != npos;
    if (stray_quote || (next != dialect.delimiter && next != '\n')) {
      return failed(R"(a quote stands inside a cell; put the whole cell in quotes, and write each of its own as "")");
    }
    if (quoted && cell.find_first_of(std::string{'"', '\n', dialect.delimiter}) != npos) records.needed_quotes = true;
    if (next != '\n') continue;

    const std::string_view taken = text.substr(records.bytes, text.size() - rest.size() - records.bytes);
    const int64_t next_line = record.line + std::ranges::count(taken, '\n');
    const auto is_blank = [](const std::string& each) { return each.find_first_not_of(" \t") == npos; };
    if (!std::ranges::all_of(record.cells, is_blank)) {
      if (columns == 0) columns = record.cells.size();
      if (record.cells.size() != columns) {
        return failed(
            fmt::format("the row has {}, but the header has {}; the first line must name the columns, and a cell that "
                        "holds {:?} or a line break must be in quotes",
                        counted(std::ssize(record.cells), "cell"), columns, dialect.delimiter));
      }
      records.whole.push_back(std::move(record));
    }
    records.bytes += taken.size();
    record = {next_line};
  }
  return records;
}

}  // namespace shale
