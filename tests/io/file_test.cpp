#include <csignal>

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>
#include <sys/resource.h>
#include <sys/stat.h>

#include <shale/io/event_file.h>
#include <shale/io/file.h>
#include <shale/io/json.h>

#include "support/errors.h"
#include "support/scratch.h"

namespace shale::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::StartsWith;
namespace fs = std::filesystem;

TEST(File, ReadsAndWritesPastFourGibibytes) {
  const Scratch scratch;
  File file(scratch / "sparse", File::Mode::create);
  file.write(5 * gib, "far");
  EXPECT_EQ(File(file.path()).read(5 * gib + 1, 2), "ar");
  EXPECT_THAT(message_of<InputError>([&] { file.read(5 * gib, 4); }), HasSubstr("sparse is cut short"));
}

TEST(File, RefusesWhatIsNotAFile) {
  const Scratch scratch;
  ASSERT_EQ(mkfifo((scratch / "pipe").c_str(), 0600), 0);
  const auto refusal_of = [](const fs::path& path) { return message_of<InputError>([&] { read_json(path); }); };
  EXPECT_THAT(refusal_of(scratch / "pipe"), HasSubstr("pipe is not a regular file"));
  EXPECT_THAT(refusal_of(scratch.path()), HasSubstr("is not a regular file"));
  EXPECT_THAT(refusal_of(scratch / "absent"), HasSubstr("absent: No such file"));
  EXPECT_THAT(refusal_of(scratch.write("a.json", "version https://git-lfs.github.com/spec/v1\n")),
              HasSubstr("git lfs pull"));
}

TEST(File, AFailedWriteKeepsTheOldContents) {
  const Scratch scratch;
  write_file(scratch / "a", "old");
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small{100, usual.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  const std::string message = message_of<Error>([&] { write_file(scratch / "a", std::string(101, 'x')); });
  setrlimit(RLIMIT_FSIZE, &usual);
  EXPECT_THAT(message, StartsWith("cannot write " + (scratch / "a").native()));
  EXPECT_EQ(contents_of(scratch / "a"), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(scratch.path()), {}), 1);
}

TEST(EventFile, HasTheBytesThatTensorBoardWrites) {
  const Scratch scratch;
  EventFile(scratch.path(), 1.5).append(300, 2.5, {{"loss", 0.25}, {"lr", -2}});
  std::string hex;
  for (const char byte : contents_of(scratch / "events.out.tfevents.1.500.shale"))
    hex += fmt::format("{:02x}", static_cast<uint8_t>(byte));
  // From the RecordWriter of TensorBoard 2.22: each record is a length, its checksum, an Event, and its checksum.
  EXPECT_EQ(hex,
            "1800000000000000a37f4b2209000000000000f83f1a0d627261696e2e4576656e743a322a28646c"
            "2600000000000000734fe30009000000000000044010ac022a180a0b0a046c6f7373150000803e0a090a026c7215000000c0"
            "a1a7cf2d");
}

}  // namespace
}  // namespace shale::testing
