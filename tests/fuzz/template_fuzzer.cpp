#include <fstream>

#include <nlohmann/json.hpp>

#include <shale/data/chat/jinja/template.h>
#include <shale/data/tokenizer/unicode.h>

#include "fuzz/fuzzer.h"

namespace shale::testing {
namespace {

// Those of the tests, whose templates are the first inputs.
Json read_variables() {
  constexpr const char* file = "tests/data/chat/expected.jsonl";
  std::ifstream lines(file);
  std::string line;
  require(std::getline(lines, line).good(), "the fuzzer runs in the repository's root");
  return parse_json(line, file);
}

}  // namespace

// A template's source.
void fuzz(std::string_view input) {
  static const Json values = read_variables();
  std::vector<jinja::Variable> variables;
  for (const auto& [name, value] : values.get_ref<const Json::object_t&>()) variables.push_back({name, &value});

  // Limits far below the real ones keep runs short, so that work which escapes them shows as a timeout.
  const jinja::Rendering rendering =
      jinja::Template(input, "fuzzed").render(variables, {.steps = 20'000, .bytes = mib});
  require(find_invalid_utf8(rendering.text) == std::string::npos, "the output is UTF-8");
  for (const auto* spans : {&rendering.passes, &rendering.generations}) {
    for (const jinja::Span& span : *spans) {
      require(0 <= span.begin && span.begin <= span.end && span.end <= std::ssize(rendering.text),
              "spans lie inside the output");
    }
  }
}

}  // namespace shale::testing
