#include <algorithm>
#include <cmath>
#include <tuple>

#include <fmt/format.h>

#include <shale/parallel/tables/placement.h>

namespace shale {
namespace {

constexpr double largest_replica = 4 * mib;
// A message of this size costs little more than an empty one.
constexpr double slight_traffic = 64 * kib;
constexpr double largest_whole = 256 * mib;
// Of a rank's share of all tables. Whole tables that are no larger can be dealt out to within that much.
constexpr double unevenness = 0.25;
// With as many columns a rank, sending every id to every rank adds under 1% to the traffic.
constexpr int64_t wide_piece = 128;

// In bytes.
struct Load {
  double memory = 0;
  // The rows that one rank fetches in a pass, and their gradients.
  double traffic = 0;

  void add(const Load& other, double share = 1) {
    memory += share * other.memory;
    traffic += share * other.traffic;
  }
};

// Expected, if the ids are uniform. Skewed ids repeat more.
double distinct_ids(const TableDemand& table) {
  const auto rows = static_cast<double>(table.rows);
  return -rows * std::expm1(-table.ids / rows);
}

double gradient_traffic(const TableDemand& table) {
  return table.trained ? distinct_ids(table) * static_cast<double>(table.width * size_of(DType::f32)) : 0;
}

Load load_of(const TableDemand& table, DType compute) {
  return {static_cast<double>(table.rows * table.width * size_of(DType::f32)),
          distinct_ids(table) * static_cast<double>(table.width * size_of(compute)) + gradient_traffic(table)};
}

std::string in_units(double bytes) {
  if (bytes >= gib) return fmt::format("{:.1f} GiB", bytes / gib);
  return bytes >= mib ? fmt::format("{:.1f} MiB", bytes / mib) : fmt::format("{:.1f} KiB", bytes / kib);
}

struct Choice {
  TablePlacement placement;
  std::string reason;
};

// `share` is a rank's, of all tables.
Choice choose(const TableDemand& table, const Load& load, const Load& share, int ranks) {
  using enum TablePlacement;
  if (table.placement != automatic) return {table.placement, "the model asks for that"};
  if (ranks == 1) return {table_wise, "there is one rank"};
  if (const double to_replicas = gradient_traffic(table) * (ranks - 1);
      load.memory <= largest_replica && to_replicas <= slight_traffic) {
    return {replicated, fmt::format("it is small, and its copies need only {} of gradients", in_units(to_replicas))};
  }
  const bool large = load.memory > std::min(largest_whole, unevenness * share.memory);
  const bool busy = load.traffic > unevenness * share.traffic;
  if (!large && !busy) return {table_wise, "it is a small part of a rank's memory and traffic"};
  const std::string fault = fmt::format("it is too {} for one rank", large ? "large" : "busy");
  if (table.width < wide_piece * ranks) return {row_wise, fault};
  return {column_wise, fault + ", and wide enough to share evenly whichever ids are popular"};
}

// The least busy of the ranks that have room, or else the emptiest.
int rank_for(const Load& table, const std::vector<Load>& held, const Load& share) {
  const auto burden = [&](const Load& rank) {
    const bool full = rank.memory + table.memory > (1 + unevenness) * share.memory;
    return std::tuple(full, full ? rank.memory : rank.traffic, rank.memory);
  };
  return static_cast<int>(std::ranges::min_element(held, {}, burden) - held.begin());
}

// The first of a rank's equal blocks, and its size. The last ranks may have less, or nothing.
std::pair<int64_t, int64_t> block_of(int64_t count, int rank, int ranks) {
  const int64_t block = ceil_div(count, ranks);
  const int64_t first = smaller(rank * block, count);
  return {first, smaller(block, count - first)};
}

TablePlan plan_of(const TableDemand& table, const Load& load, const Choice& choice, int holder, int ranks) {
  using enum TablePlacement;
  std::vector<TablePiece> pieces(ranks, {0, table.rows, 0, table.width});
  for (int rank = 0; rank < ranks; ++rank) {
    TablePiece& piece = pieces[rank];
    if (choice.placement == row_wise) std::tie(piece.first_row, piece.rows) = block_of(table.rows, rank, ranks);
    if (choice.placement == column_wise)
      std::tie(piece.first_column, piece.columns) = block_of(table.width, rank, ranks);
    if (choice.placement == table_wise && rank != holder) piece.rows = 0;
  }
  std::string where = "replicated";
  if (choice.placement == row_wise) where = fmt::format("row-wise, {} rows a rank", pieces[0].rows);
  if (choice.placement == column_wise) where = fmt::format("column-wise, {} columns a rank", pieces[0].columns);
  if (choice.placement == table_wise) where = fmt::format("table-wise, on rank {}", holder);
  return {choice.placement, std::move(pieces),
          fmt::format("{} x {} ({}; {} looked up by a rank in a pass): {}, because {}", table.rows, table.width,
                      in_units(load.memory), in_units(load.traffic), where, choice.reason)};
}

}  // namespace

std::vector<TablePlan> plan_tables(std::span<const TableDemand> tables, int ranks, DType compute) {
  std::vector<Load> loads;
  Load share;
  for (const TableDemand& table : tables) share.add(loads.emplace_back(load_of(table, compute)), 1.0 / ranks);

  // Whole tables are dealt out largest first, on top of the even load of those that are divided.
  std::vector<Choice> choices;
  std::vector<size_t> whole;
  Load even;
  for (size_t i = 0; i < tables.size(); ++i) {
    const TablePlacement placement = choices.emplace_back(choose(tables[i], loads[i], share, ranks)).placement;
    placement == TablePlacement::table_wise ? whole.push_back(i) : even.add(loads[i], 1.0 / ranks);
  }
  std::ranges::sort(whole, {}, [&](size_t i) { return std::pair(-loads[i].memory, i); });
  std::vector<Load> held(ranks, even);
  std::vector<int> holders(tables.size());
  for (const size_t i : whole) {
    holders[i] = rank_for(loads[i], held, share);
    held[holders[i]].add(loads[i]);
  }

  std::vector<TablePlan> plans;
  for (size_t i = 0; i < tables.size(); ++i)
    plans.push_back(plan_of(tables[i], loads[i], choices[i], holders[i], ranks));
  return plans;
}

}  // namespace shale
