#include <algorithm>
#include <map>
#include <numeric>
#include <random>

#include <fmt/format.h>

#include <shale/data/counted.h>
#include <shale/data/tokenizer/tokenizer.h>
#include <shale/data/tokenizer/unicode.h>
#include <shale/engine/datasets.h>
#include <shale/engine/show_data.h>
#include <shale/engine/text_output.h>
#include <shale/io/file.h>
#include <shale/io/model_folder.h>
#include <shale/models/decoder_config.h>

namespace shale {
namespace {

namespace fs = std::filesystem;

// As transformers would take them: nothing is predicted across the start of a document.
std::vector<int32_t> labels_of(const Row& row) {
  std::vector<int32_t> labels(row.every_label().begin(), row.every_label().end());
  for (const int32_t start : row.starts) labels[start] = no_target;
  return labels;
}

std::string json_line(const Row& row) {
  std::string line =
      fmt::format(R"({{"input_ids": [{}], "labels": [{}])", fmt::join(row.ids, ", "), fmt::join(labels_of(row), ", "));
  if (!row.starts.empty()) {
    std::vector<int32_t> lengths = row.starts;
    lengths.push_back(static_cast<int32_t>(row.ids.size()));
    std::adjacent_difference(lengths.begin(), lengths.end(), lengths.begin());
    line += fmt::format(R"(, "seq_lengths": [{}])", fmt::join(lengths, ", "));
  }
  if (row.next_label != no_target) line += fmt::format(R"(, "next_label": {})", row.next_label);
  return line + "}\n";
}

// The file appears only when it is whole.
void write_rows(const Dataset& dataset, const ShowDataOptions& options) {
  const fs::path draft = fmt::format("{}.{:08x}.tmp", options.output.native(), std::random_device()());
  try {
    File file(draft, File::Mode::create);
    std::string lines;
    for (int64_t index = 0; index < dataset.size(); ++index) {
      lines += json_line(dataset.row(index));
      if (std::ssize(lines) >= mib || index + 1 == dataset.size()) file.write(file.size(), std::exchange(lines, {}));
    }
    file.sync();
    check_output_file(options.output, options.overwrite);
    fs::rename(draft, options.output);
  } catch (const std::exception&) {
    std::error_code never_made;
    fs::remove(draft, never_made);
    throw;
  }
}

// Whatever does not print is shown as an escape, so that every token can be seen.
std::string escaped(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const std::string_view character = text.substr(0, first_character(text).size);
    text.remove_prefix(character.size());
    if (character == "\"" || character == "\\") {
      shown += character;
    } else {
      const std::string quoted = fmt::format("{:?}", character);
      shown.append(quoted, 1, quoted.size() - 2).append(character == "\n" ? "\n  " : "");
    }
  }
  return shown;
}

// Decoders drop a space that starts a text, so tokens are decoded with the one before them.
std::string decode(const Tokenizer& tokenizer, std::span<const int32_t> ids, size_t begin, size_t end) {
  const size_t from = begin > 0 ? begin - 1 : 0;
  const std::string before = tokenizer.decode(ids.subspan(from, begin - from));
  const std::string both = tokenizer.decode(ids.subspan(from, end - from));
  return both.starts_with(before) ? both.substr(before.size()) : tokenizer.decode(ids.subspan(begin, end - begin));
}

// Without a tokenizer, tokens are shown as their ids.
std::string describe(const Row& row, const std::optional<Tokenizer>& tokenizer) {
  std::vector<int32_t> labels = labels_of(row);
  labels.front() = no_target;
  const auto starts_document = [&](size_t at) { return std::ranges::binary_search(row.starts, at); };
  std::string text = "  ";
  for (size_t begin = 0, end = 0; begin < labels.size(); begin = end) {
    const bool target = labels[begin] != no_target;
    do ++end;
    while (end < labels.size() && (labels[end] != no_target) == target && !starts_document(end));
    const std::span ids = std::span(row.ids).subspan(begin, end - begin);
    const std::string run =
        tokenizer ? escaped(decode(*tokenizer, row.ids, begin, end)) : fmt::format(" {} ", fmt::join(ids, " "));
    if (starts_document(begin)) text += "\n  --\n  ";
    text += target ? "⟦" + run + "⟧" : run;
  }
  return text;
}

void print_rows(const Dataset& dataset, int64_t count, const fs::path& model_folder) {
  std::optional<Tokenizer> tokenizer;
  if (count > 0 && fs::exists(model_folder / "tokenizer.json")) tokenizer = Tokenizer::load(model_folder);
  for (int64_t index = 0; index < smaller(count, dataset.size()); ++index) {
    const RowSize size = dataset.sizes_of(std::span(&index, 1)).front();
    fmt::print("Row {}: {}, {} in ⟦ ⟧\n{}\n\n", index + 1, counted(size.tokens, "token"),
               counted(size.targets, "target"), describe(dataset.row(index), tokenizer));
  }
}

void print_report(std::string_view title, const Dataset& dataset) {
  constexpr int64_t rows_at_once = 4096;
  std::map<int32_t, int64_t> rows_by_length;
  double tokens = 0;
  double targets = 0;
  for (int64_t first = 0; first < dataset.size(); first += rows_at_once) {
    std::vector<int64_t> indices(smaller(rows_at_once, dataset.size() - first));
    std::iota(indices.begin(), indices.end(), first);
    for (const RowSize size : dataset.sizes_of(indices)) {
      ++rows_by_length[size.tokens];
      tokens += size.tokens;
      targets += size.targets;
    }
  }
  const auto length_at = [&](int64_t percent) {
    int64_t rows = ceil_div(dataset.size() * percent, 100);
    auto length = rows_by_length.begin();
    while ((rows -= length->second) > 0) ++length;
    return length->first;
  };
  fmt::print(
      "{}: {}\n  Tokens a row: least {}, median {}, 90% up to {}, 99% up to {}, most {}\n"
      "  Targets: {:.1f}% of the tokens\n",
      title, dataset.summary(), length_at(0), length_at(50), length_at(90), length_at(99), length_at(100),
      100 * targets / tokens);
}

}  // namespace

void show_data(const Config& config, const ShowDataOptions& options, const World& world) {
  world.together([&] {
    if (options.eval && config.data.eval.empty() && config.data.eval_fraction == 0) {
      throw InputError("there are no rows to evaluate; set data.eval or data.eval_fraction");
    }
    if (world.rank() == 0 && !options.output.empty()) check_output_file(options.output, options.overwrite);
  });
  const fs::path folder = locate_model(config.model.path, Weights::not_needed, world);
  int64_t vocab_size = 0;
  world.together([&] { vocab_size = read_decoder_config(folder).vocab; });
  const Datasets datasets =
      open_datasets(config.data, folder, vocab_size, options.eval ? Wanted::eval_only : Wanted::both, world);

  world.together([&] {
    if (world.rank() != 0) return;
    const Dataset& chosen = options.eval ? *datasets.eval : *datasets.train;
    if (options.output.empty()) {
      print_rows(chosen, options.rows, folder);
    } else {
      write_rows(chosen, options);
      fmt::print("Wrote {} to {}\n", counted(chosen.size(), "row"), options.output.native());
    }
    if (datasets.train) print_report("Training", *datasets.train);
    if (datasets.eval) print_report("Evaluation", *datasets.eval);
  });
}

}  // namespace shale
