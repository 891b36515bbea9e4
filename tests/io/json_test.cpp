#include <cmath>
#include <ctime>
#include <random>

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include <shale/io/json.h>

#include "support/errors.h"
#include "support/scratch.h"

namespace shale::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::StartsWith;
namespace fs = std::filesystem;

std::string refusal(std::string_view text, int64_t first_line = 1) {
  return message_of<InputError>([&] { parse_json(text, "f.json", first_line); });
}

Json random_json(std::mt19937& draw, int depth) {
  const std::vector<Json> leaves{nullptr, true,  -7,   UINT64_MAX,         0.1,   1e300,
                                 "",      "NaN", "\\", "\"Infinity\" é\n", "null"};
  if (depth == 0 || draw() % 4 == 0) return leaves[draw() % leaves.size()];
  Json value = draw() % 2 == 0 ? Json::array() : Json::object();
  for (size_t count = draw() % 5; count > 0; --count) {
    (value.is_array() ? value[value.size()] : value[std::to_string(draw() % 99)]) = random_json(draw, depth - 1);
  }
  return value;
}

TEST(Json, AcceptsAndRefusesWhatTheLibraryDoes) {
  std::mt19937 draw(1);
  for (int round = 0; round < 1000; ++round) {
    const Json value = random_json(draw, 4);
    std::string text = value.dump(round % 3 - 1, ' ', round % 2 == 0);
    ASSERT_EQ(parse_json(text, "").dump(), value.dump());
    text.resize(draw() % text.size());
    ASSERT_EQ(refusal(text).starts_with("f.json:"), !Json::accept(text)) << text;
  }
}

TEST(Json, ReadsWhatPythonAndWindowsWrite) {
  const Json list = parse_json("\xEF\xBB\xBF[null,\r\n NaN, \"\\\\\", Infinity, \"NaN\", -Infinity, null]\r\n", "");
  EXPECT_TRUE(list[0].is_null() && list[6].is_null());
  EXPECT_TRUE(std::isnan(list[1].get<double>()));
  EXPECT_EQ(list[3].get<double>(), HUGE_VAL);
  EXPECT_EQ(list[4].get<std::string>(), "NaN");
  EXPECT_EQ(list[5].get<double>(), -HUGE_VAL);
  EXPECT_THAT(refusal("[1NaN]"), HasSubstr("not valid JSON"));
}

TEST(Json, FaultsNameTheLine) {
  EXPECT_EQ(refusal("{\n\"a\": 1,\n}"), "f.json:3: not valid JSON: unexpected '}'; expected string literal");
  EXPECT_THAT(refusal("[Infinity,\n tru\n]", 40), StartsWith("f.json:41: not valid JSON: invalid literal"));
  EXPECT_THAT(refusal(""), StartsWith("f.json:1: not valid JSON: unexpected end of input"));
  EXPECT_EQ(refusal("[1e999]"), "f.json:1: not valid JSON: number overflow");
  EXPECT_EQ(refusal('"' + std::string(mib, 'a') + "\xff\""),
            "f.json:1: not valid JSON: invalid string: ill-formed UTF-8 byte");
  EXPECT_THAT(refusal(std::string("{}\n\0 more", 9)), StartsWith("f.json:2: there is a zero byte"));
}

TEST(Json, AKeyMayRepeatOnlyWithTheSameValue) {
  EXPECT_EQ(parse_json(R"({"b": 1, "a": 2, "b": 1, "b": 1})", "").dump(), R"({"b":1,"a":2})");
  EXPECT_THAT(refusal("{\"a\": null,\n\"a\": {},\n\"b\": 0}"), StartsWith("f.json:2: the key \"a\" is given twice"));
}

TEST(Json, LimitsHold) {
  EXPECT_TRUE(parse_json(std::string(max_json_depth, '[') + std::string(max_json_depth, ']'), "").is_array());
  EXPECT_THAT(refusal(std::string(10 * mib, '[')), HasSubstr("nested over 128 deep"));
  const Scratch scratch;
  fs::resize_file(scratch.write("huge.json", ""), max_json_bytes + 1);
  EXPECT_THAT(message_of<InputError>([&] { read_json(scratch / "huge.json"); }), HasSubstr("over the limit"));
}

TEST(Json, ALargeObjectIsNotQuadratic) {
  constexpr int keys = 200'000;
  std::string text = "{";
  for (int key = keys; key > 0; --key) text += fmt::format("\"token{}\":{}{}", key, key, key > 1 ? ',' : '}');
  const std::clock_t start = std::clock();
  const Json vocabulary = parse_json(text, "");
  // Searching the object for each new key takes minutes.
  EXPECT_LT(std::clock() - start, 10 * CLOCKS_PER_SEC);
  EXPECT_EQ(vocabulary.size(), keys);
  EXPECT_EQ(vocabulary.begin().key(), "token200000");
}

}  // namespace
}  // namespace shale::testing
