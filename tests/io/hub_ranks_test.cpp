#include <algorithm>

#include <gtest/gtest.h>

#include <shale/io/model_folder.h>

#include "io/mock_hub.h"
#include "support/errors.h"
#include "support/scratch.h"
#include "support/world.h"

namespace shale::testing {
namespace {

// Every rank talks to the hub of rank 0.
class HubRanks : public ::testing::Test {
 protected:
  HubRanks() { settings.endpoint = world().broadcast(settings.endpoint); }
  void TearDown() override { world().barrier(); }

  void expect_one_listing_and_downloads(int64_t copies) {
    const std::filesystem::path folder = fetch_model(hub.id, Weights::needed, settings, world());
    EXPECT_TRUE(folder.native().starts_with(settings.cache.native()));
    EXPECT_TRUE(contents_of(folder / "two.safetensors") == hub.files.at("two.safetensors"));
    if (world().rank() != 0) return;
    EXPECT_EQ(std::ranges::count(hub.server.take_requests(), "/api/models/acme/tiny/revision/main", &Request::path), 1);
    EXPECT_EQ(std::ranges::count(hub.storage.take_requests(), "/stored/two.safetensors", &Request::path), copies);
  }

  const Scratch cache;
  MockHub hub;
  HubSettings settings = hub.settings(cache.path());
};

TEST_F(HubRanks, ASharedCacheIsFilledOnce) {
  settings.cache = world().broadcast(cache.path());
  expect_one_listing_and_downloads(1);
}

TEST_F(HubRanks, SeparateCachesGetTheSameCommitAndWorkOffline) {
  expect_one_listing_and_downloads(world().size());
  EXPECT_EQ(contents_of(cache / "models--acme--tiny/refs/main"), hub.commit);
  settings.offline = true;
  EXPECT_EQ(fetch_model(hub.id, Weights::needed, settings, world()).filename(), hub.commit);
}

TEST_F(HubRanks, AFailureOnOneRankReachesAll) {
  settings.offline = world().rank() == world().size() - 1;
  EXPECT_THROW(fetch_model(hub.id, Weights::needed, settings, world()), SharedFailure);

  const auto folder = cache.write("model/config.json", "{}").parent_path();
  if (world().rank() == 1) std::filesystem::remove_all(folder);
  const std::string message = message_of<SharedFailure>([&] { locate_model(folder, Weights::not_needed, world()); });
  EXPECT_NE(message.find("not on the host of rank 1"), std::string::npos) << message;
}

}  // namespace
}  // namespace shale::testing
