#pragma once

#include <string>
#include <vector>

#include <shale/data/dataset.h>

#include "support/scratch.h"
#include "support/world.h"

namespace shale::testing {

using Ids = std::vector<int32_t>;

// A folder that all ranks see, with options that keep the cache in it. The model's tokens are bytes, and 256 ends a
// text. Every method is collective.
class DataFolder {
 public:
  ~DataFolder() { world().barrier(); }

  std::string write(std::string_view name, std::string_view bytes) const {
    on_first_rank([&] { own_.write(name, bytes); });
    return path / name;
  }

  static void on_first_rank(const std::function<void()>& work) {
    world().barrier();
    world().together([&] {
      if (world().rank() == 0) work();
    });
  }

  Dataset open(std::string_view name, std::string_view bytes) {
    options.files = {write(name, bytes)};
    return open();
  }
  Dataset open() const { return Dataset::open(options, world()); }

  std::string refusal() const {
    try {
      open();
    } catch (const SharedFailure& failure) {
      return failure.bad_input() ? failure.what() : "(not reported as bad input)";
    }
    return "(accepted)";
  }

  std::string refusal_of(std::string_view name, std::string_view bytes) {
    options.files = {write(name, bytes)};
    return refusal();
  }

 private:
  Scratch own_;

 public:
  const std::filesystem::path path = world().broadcast(own_.path());
  DatasetOptions options{.model_folder = "configs/tiny-llama",
                         .seq_len = 16,
                         .format = {.vocab = 264},
                         .threads = 2,
                         .cache_folder = path / "cache"};
};

}  // namespace shale::testing
