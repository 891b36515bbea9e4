#include <shale/kernels/arithmetic.h>
#include <shale/kernels/launch.h>
#include <shale/kernels/sparse_rows.h>
#include <shale/parallel/tables/sharded_tables.h>
#include <shale/parallel/tables/table_exchange.h>

namespace shale {

ShardedTables::ShardedTables(Module& model, Device& device, Communicator& ranks, ShardedTableOptions options)
    : device_(device), ranks_(ranks), options_(options) {
  const bool adagrad = options.rule == SparseRule::rowwise_adagrad;
  std::vector<TableDemand> demands;
  for (const Table& table : model.tables()) {
    if (table.home != nullptr)
      throw Error("the table {} has been sharded already; declare another model", table.name());
    if (trains(table) && adagrad && !(static_cast<float>(options.eps) > 0)) {
      throw Error("the table {} needs an eps above 0 for Adagrad, not {}", table.name(), options.eps);
    }
    const double ids = table.options.ids_per_example * static_cast<double>(options.examples_per_rank);
    demands.push_back({table.rows(), table.width(), ids, trains(table), table.options.placement});
  }
  for (TablePlan& plan : plan_tables(demands, ranks.size(), options.compute)) {
    Table& table = model.tables()[shards_.size()];
    const TablePiece piece = plan.pieces[ranks.rank()];
    shards_.push_back({&table, std::move(plan), piece, trains(table), zeros({piece.rows, piece.columns}, Use::weights),
                       trains(table) && adagrad && piece.columns > 0 ? zeros({piece.rows}, Use::optimizer) : Tensor(),
                       SparseGradient(device, piece.rows, piece.columns)});
  }
  // Last, since running out of memory above would skip the destructor.
  for (const TableShard& shard : shards_) shard.table->home = this;
}

ShardedTables::~ShardedTables() {
  for (const TableShard& shard : shards_) shard.table->home = nullptr;
}

std::string ShardedTables::placement_report() const {
  std::string report;
  for (const TableShard& shard : shards_) report += fmt::format("{} {}\n", shard.table->name(), shard.plan.explanation);
  return report;
}

std::vector<TablePart> ShardedTables::parts() const {
  std::vector<TablePart> parts;
  for (const TableShard& shard : shards_) {
    if (shard.values.size() == 0) continue;
    const Source& whole = shard.table->weight.sources().front();
    const auto [first_row, rows, first_column, columns] = shard.piece;
    parts.push_back(
        {.source = &whole,
         .part = (shard.divides_columns() ? whole.columns(first_column, columns) : whole.rows(first_row, rows)).part,
         .values = shard.values.flat(),
         .trained = shard.trained,
         .owned = !shard.replicated() || ranks_.rank() == 0,
         .state = shard.state,
         .state_part = {first_row, rows},
         .state_owned = owns_rows(shard)});
  }
  return parts;
}

TableHome::Answer ShardedTables::answer(std::span<const Request> requests, int64_t size, bool with_backward) {
  const Tensor results(device_, options_.compute, {size});
  const auto exchange = std::make_shared<TableExchange>(shards_, device_, ranks_, options_.compute);
  exchange->forward(requests, results, with_backward);
  return {results, [this, exchange](const Tensor& gradient) {
            accumulating_ = true;
            exchange->backward(gradient);
          }};
}

void ShardedTables::begin_accumulation() {
  for (TableShard& shard : shards_) shard.gradient.clear();
  accumulating_ = !shards_.empty();
}

void ShardedTables::end_accumulation() {
  if (std::exchange(accumulating_, false)) sum_squares_over_columns();
}

// Ranks that divide a table's columns were all sent the same ids, so their rows match.
void ShardedTables::sum_squares_over_columns() {
  std::vector<Tensor> squares;
  int64_t size = 0;
  for (TableShard& shard : shards_) {
    const SparseGradient::Rows* rows = shard.gradient.total();
    if (rows != nullptr && shard.divides_columns()) size += squares.emplace_back(rows->squares).size();
  }
  if (size == 0 || ranks_.size() == 1) return;
  // In equal parts, each value is summed on one rank, and so is the same on all.
  const Tensor all = zeros({round_up(size, ranks_.size())}, Use::workspace);
  const auto each_table = [&](auto visit) {
    for (int64_t first = 0; const Tensor& own : squares) {
      visit(own, all.slice_columns(std::exchange(first, first + own.size()), own.size()));
    }
  };
  each_table([&](View own, View shared) { kernels::copy(device_, own, shared); });
  ranks_.all_reduce(all, device_.compute_stream());
  each_table([&](View own, View shared) { kernels::copy(device_, shared, own); });
}

void ShardedTables::add_squared_norm(const Tensor& total) {
  check_accumulated("add_squared_norm");
  for (TableShard& shard : shards_) {
    const SparseGradient::Rows* rows = shard.gradient.total();
    if (rows != nullptr && owns_rows(shard)) kernels::add_to_total(device_, rows->squares, 1, total);
  }
}

void ShardedTables::update(double rate, double gradient_factor) {
  check_accumulated("update");
  for (TableShard& shard : shards_) {
    const SparseGradient::Rows* rows = shard.gradient.total();
    if (rows == nullptr) continue;
    const kernels::Grid grid{rows->values.rows(), shard.piece.columns};
    const double to_mean_square = gradient_factor * gradient_factor / static_cast<double>(shard.table->width());
    kernels::launch<kernels::UpdateRows>(
        device_, DType::f32, grid, rows->values, rows->squares, Tensor::upload(device_, rows->ids), shard.values,
        shard.state, static_cast<float>(rate * gradient_factor), static_cast<float>(to_mean_square),
        static_cast<float>(options_.eps), grid.items, grid.width, kernels::rows_ahead(grid.width));
    shard.gradient.clear();
  }
}

Tensor ShardedTables::zeros(Shape shape, Use use) const {
  Tensor tensor(device_, DType::f32, std::move(shape), use);
  kernels::clear(device_, tensor);
  return tensor;
}

bool ShardedTables::owns_rows(const TableShard& shard) const {
  return !(shard.replicated() || shard.divides_columns()) || ranks_.rank() == 0;
}

void ShardedTables::check_accumulated(const char* call) const {
  if (accumulating_) throw Error("{} needs the tables' whole gradients: call end_accumulation first", call);
}

}  // namespace shale
