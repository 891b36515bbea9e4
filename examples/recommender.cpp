// DLRM (Naumov et al., 2019) on click logs in Criteo's format: a label, 13 counts and 26 hashes, with tabs between.
// mpirun -np 2 recommender clicks.tsv [steps [rows a step [rows of a table [width]]]]
#include <charconv>
#include <chrono>
#include <cmath>
#include <fstream>

#include <shale/shale.h>

using namespace shale;

constexpr int64_t counts = 13;
constexpr int64_t categories = 26;

struct Clicks {
  std::vector<float> labels;
  std::vector<float> dense;
  std::array<std::vector<int64_t>, categories> ids;
};

// Reads the file again and again, a line at a time.
class ClickLog {
 public:
  ClickLog(const std::string& path, int64_t table_rows) : path_(path), file_(path), table_rows_(table_rows) {
    if (file_.peek() == EOF) throw InputError("{} is missing or empty", path);
  }

  void skip(int64_t rows) {
    while (rows-- > 0) next_line();
  }

  // This rank's share of the next rows.
  Clicks take(int64_t rows, const World& world) {
    Clicks clicks;
    for (int64_t row = 0; row < rows; ++row) {
      next_line();
      if (row % world.size() == world.rank()) parse(clicks);
    }
    return clicks;
  }

 private:
  void next_line() {
    if (file_.peek() == EOF) {
      file_.clear();
      file_.seekg(0);
      number_ = 0;
    }
    std::getline(file_, line_);
    if (line_.ends_with('\r')) line_.pop_back();
    ++number_;
  }

  void parse(Clicks& clicks) const {
    const char* at = line_.data();
    const char* const end = at + line_.size();
    for (int64_t field = 0; field <= counts + categories; ++field, ++at) {
      // An empty field is a missing value, and counts as 0.
      int64_t value = 0;
      at = std::from_chars(at, end, value, field > counts ? 16 : 10).ptr;
      const bool well_ended = field < counts + categories ? at != end && *at == '\t' : at == end;
      if (!well_ended || (field == 0 && value != 0 && value != 1)) {
        throw InputError("{}:{}: field {} is not as in Criteo's format", path_, number_, field + 1);
      }
      if (field == 0) clicks.labels.push_back(static_cast<float>(value));
      if (field > 0 && field <= counts) clicks.dense.push_back(std::log1p(static_cast<float>(larger(value, 0))));
      if (field > counts) clicks.ids[field - counts - 1].push_back(std::abs(value % table_rows_));
    }
  }

  std::string path_;
  std::ifstream file_;
  int64_t table_rows_;
  std::string line_;
  int64_t number_ = 0;
};

struct Mlp {
  Mlp(const Scope& scope, const Shape& widths) {
    for (size_t i = 1; i < widths.size(); ++i) layers.emplace_back(scope[std::ssize(layers)], widths[i - 1], widths[i]);
  }
  Variable operator()(Variable x) const {
    for (const Linear& layer : layers) x = &layer == &layers.back() ? layer(x) : relu(layer(x));
    return x;
  }

  std::vector<Linear> layers;
};

class Dlrm : public Module {
 public:
  Dlrm(int64_t table_rows, int64_t width)
      : bottom_(root()["bottom"], Shape{counts, 512, 256, width}),
        top_(root()["top"], Shape{width + (categories + 1) * categories / 2, 512, 256, 1}) {
    for (int64_t i = 0; i < categories; ++i) {
      tables_.emplace_back(root()["tables"][i], table_rows, width);
      names_.push_back(fmt::format("C{}", i + 1));
    }
    for (int32_t i = 0; i < (categories + 1) * (categories + 1); ++i) {
      if (i / (categories + 1) < i % (categories + 1)) pairs_.push_back(i);
    }
  }

  // The logit of a click, for each row.
  Variable operator()(const Clicks& clicks, Pass& pass) const {
    const int64_t rows = std::ssize(clicks.labels);
    const Variable dense = relu(bottom_(pass.input(clicks.dense, {rows, counts})));
    std::vector<TableLookup> lookups;
    for (int64_t i = 0; i < categories; ++i) lookups.push_back(tables_[i].sum({names_[i], clicks.ids[i]}));
    const Variable sparse = look_up_joined(lookups, pass.tape());

    // The dot product of each pair of features.
    const Variable features = reshape(concat({dense, sparse}, 1), {rows, categories + 1, dense.shape().back()});
    const Variable products =
        reshape(matmul_transposed(features, features), {rows, (categories + 1) * (categories + 1)});
    return top_(concat({dense, index_select(products, 1, pairs_)}, 1));
  }

 private:
  OwnUnit<Mlp> bottom_;
  OwnUnit<Mlp> top_;
  std::vector<SparseEmbedding> tables_;
  std::vector<std::string> names_;
  std::vector<int32_t> pairs_;
};

void run(const std::vector<std::string>& arguments, const World& world) {
  if (arguments.empty()) throw InputError("name a file of clicks; make_clicks writes one");
  const auto setting = [&](size_t at, int64_t otherwise) {
    return at < arguments.size() ? std::stoll(arguments[at]) : otherwise;
  };
  const int64_t steps = setting(1, 200);
  const int64_t step_rows = setting(2, 1024);
  const int64_t table_rows = setting(3, 100'000);
  ClickLog log(arguments[0], table_rows);

  Dlrm dlrm(table_rows, setting(4, 16));
  Fsdp fsdp(world, dlrm,
            {.optimizer = {.lr = 1e-3, .table_lr = 0.02},
             .parallel = {.zero_stage = 2},
             .output = {.dir = "runs/recommender"}});
  fsdp.materialize();
  log.skip(fsdp.steps() * step_rows);

  constexpr int64_t report_every = 20;
  double losses = 0;
  for (auto since = std::chrono::steady_clock::now(); fsdp.steps() < steps;) {
    const Clicks clicks = log.take(step_rows, world);
    Pass pass = fsdp.train_pass();
    const Variable labels = pass.target(clicks.labels, {std::ssize(clicks.labels), 1});
    const Variable loss = binary_cross_entropy_with_logits(dlrm(clicks, pass), labels, Reduce::sum);
    pass.backward(loss, 1.0 / static_cast<double>(step_rows));
    fsdp.step();

    losses += loss.item();
    if (fsdp.steps() % report_every != 0) continue;
    const auto rows = static_cast<double>(report_every * step_rows);
    const double mean_loss = fsdp.sum(std::exchange(losses, 0)) / rows;
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - since;
    if (world.rank() == 0)
      fmt::print("step {}: loss {:.4f}, {:.0f} samples/s\n", fsdp.steps(), mean_loss, rows / seconds.count());
    since = std::chrono::steady_clock::now();
  }
  fsdp.save();
}

int main(int argc, char** argv) {
  return run_ranks([&](const World& world) { run({argv + 1, argv + argc}, world); });
}
