#include <gmock/gmock.h>

#include <shale/kernels/devices.h>
#include <shale/parallel/tables/sharded_tables.h>

#include "support/world.h"

namespace shale::testing {
namespace {

TEST(LargeTable, EightRanksEachHoldAnEighthAndNoMore) {
  constexpr int64_t share = 625'000;
  ASSERT_EQ(world().size(), 8);
  const auto device = open_cpu();
  const auto ranks = device->connect(world());
  Module model;
  const SparseEmbedding users(model.root()["users"], 5'000'000, 16);
  ShardedTables sharded(model, *device, *ranks, {});
  EXPECT_THAT(sharded.placement_report(), ::testing::HasSubstr("row-wise, 625000 rows a rank, because"));
  const TablePart part = sharded.parts().at(0);
  EXPECT_EQ(part.part.first, ranks->rank() * share * 16);
  EXPECT_EQ(part.values.size(), share * 16);
  EXPECT_EQ(part.state.size(), share);

  // Both ends of every rank's rows.
  std::vector<int64_t> ids;
  for (int64_t rank = 0; rank < 8; ++rank) ids.insert(ids.end(), {rank * share, (rank + 1) * share - 1});
  sharded.begin_accumulation();
  Tape tape;
  users({"user", ids}, &tape).gradient()->add(Tensor::upload(*device, std::vector<float>(256, 1)).reshape({16, 16}));
  tape.backward();
  sharded.end_accumulation();
  sharded.update(0.5);

  // Adagrad's first step is as long as the rate.
  EXPECT_THAT(users({"user", ids}, nullptr).download(), ::testing::Each(-0.5F));
  EXPECT_THAT(users({"user", std::vector<int64_t>{1, 4'999'998}}, nullptr).download(), ::testing::Each(0.0F));
  EXPECT_LT(device->peak_bytes(), share * (16 + 1) * 4 + mib);
}

}  // namespace
}  // namespace shale::testing
