#include <random>

#include <gmock/gmock.h>

#include <shale/parallel/tables/placement.h>

namespace shale {
namespace {

using ::testing::HasSubstr;
using enum TablePlacement;

TEST(TablePlacement, FollowsFromSizeAndTrafficAndSaysWhy) {
  const std::vector<TableDemand> tables{{5'000'000, 16, 4096},
                                        {10, 16, 4096},
                                        {10'000, 16, 4096},
                                        {10'000, 16, 4096, false},
                                        {1'000'000, 512, 4096},
                                        {100'000, 64, 400'000},
                                        {10, 16, 4096, true, column_wise}};
  const std::vector<std::pair<TablePlacement, std::string>> wanted{
      {row_wise, "305.2 MiB; 511.8 KiB looked up by a rank in a pass): row-wise, 1250000 rows a rank, because"},
      {replicated, "small"},
      {table_wise, "on rank 0"},
      {replicated, "0.0 KiB of gradients"},
      {column_wise, "128 columns a rank"},
      {row_wise, "too busy"},
      {column_wise, "asks"}};
  const std::vector<TablePlan> plans = plan_tables(tables, 4, DType::f32);
  for (size_t i = 0; i < tables.size(); ++i) {
    EXPECT_EQ(plans[i].placement, wanted[i].first) << plans[i].explanation;
    EXPECT_THAT(plans[i].explanation, HasSubstr(wanted[i].second));
  }
}

TEST(TablePlacement, HoldsEveryElementAndBalancesMemory) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    const int ranks = 1 + static_cast<int>(random() % 16);
    std::vector<TableDemand> tables(1 + random() % 100);
    for (TableDemand& table : tables) {
      table = {1000 + static_cast<int64_t>(random() % (1U << (random() % 26))), int64_t{4} << (random() % 9),
               static_cast<double>(1U << (random() % 16))};
    }
    const std::vector<TablePlan> plans = plan_tables(tables, ranks, DType::bf16);
    std::vector<int64_t> held(ranks);
    int64_t total = 0;
    for (size_t i = 0; i < tables.size(); ++i) {
      const bool copies = plans[i].placement == replicated;
      int64_t placed = 0;
      for (int rank = 0; const TablePiece& piece : plans[i].pieces) {
        placed += piece.rows * piece.columns;
        held[rank++] += copies ? 0 : piece.rows * piece.columns;
      }
      EXPECT_EQ(placed, tables[i].rows * tables[i].width * (copies ? ranks : 1));
      total += tables[i].rows * tables[i].width;
    }
    EXPECT_LE(static_cast<double>(std::ranges::max(held)), 1.27 * static_cast<double>(total) / ranks) << trial;
  }
}

TEST(TablePlacement, DealsWholeTablesOutEvenly) {
  std::vector<int64_t> held(2);
  for (const TablePlan& plan : plan_tables(std::vector<TableDemand>(26, {100'000, 16, 2048}), 2, DType::f32)) {
    for (int rank = 0; rank < 2; ++rank) held[rank] += plan.pieces[rank].rows / 100'000;
  }
  EXPECT_THAT(held, ::testing::Each(13));
}

}  // namespace
}  // namespace shale
