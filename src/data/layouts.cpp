#include <nlohmann/json.hpp>

#include <shale/data/layouts.h>
#include <shale/runtime/error.h>

namespace shale {
namespace {

// A layout, the field that marks it, and another of its own. Of several in one row, the first here wins.
struct Mark {
  Layout layout;
  const char* field;
  const char* companion;
};
constexpr std::array marks{Mark{Layout::ids, "input_ids", "labels"}, Mark{Layout::messages, "messages", ""},
                           Mark{Layout::completion, "completion", "prompt"},
                           Mark{Layout::alpaca, "output", "instruction"}, Mark{Layout::text, "text", ""}};

}  // namespace

Layout layout_of(const RowFields& fields) {
  const auto is_mapped = [&](const Mark& mark) {
    return fields.is_renamed(mark.field) || fields.is_renamed(mark.companion);
  };
  // A layout that data.columns speaks of comes before the others, which remain for files that are mixed with it.
  for (const bool mapped : {true, false}) {
    for (const Mark& mark : marks) {
      if (is_mapped(mark) != mapped) continue;
      // A pair that has lost one half must not pass for a row of a later layout.
      if (mark.layout == Layout::completion || mark.layout == Layout::alpaca) {
        if (fields.is_null(mark.field) && fields.find(mark.companion) != nullptr) fields.get(mark.field);
        if (fields.is_null(mark.companion) && fields.find(mark.field) != nullptr) fields.get(mark.companion);
      }
      if (mark.layout == Layout::alpaca && !mapped && fields.find("instruction") == nullptr) continue;
      if (fields.find(mark.field) != nullptr) return mark.layout;
      // Half of a mapped layout is a fault of this row, and no sign of another kind of file.
      if (mapped && (fields.contains(mark.field) || fields.find(mark.companion) != nullptr)) fields.get(mark.field);
    }
  }
  if (const Json* rows = fields.find("data");
      rows != nullptr && rows->is_array() && !rows->empty() && rows->front().is_object()) {
    throw InputError(
        R"(if "data" holds the rows, take them out with `jq -c '.data[]'`; if turns, name it in data.columns)");
  }
  throw InputError(
      "a row needs {:?}, {:?}, {:?} and {:?}, {:?} and {:?}, or {:?}; this one has {}. data.columns can give their "
      "names",
      fields.name_of("text"), fields.name_of("messages"), fields.name_of("prompt"), fields.name_of("completion"),
      fields.name_of("instruction"), fields.name_of("output"), fields.name_of("input_ids"), fields.present_fields());
}

void refuse_unheeded_fields(const RowFields& fields, Layout layout) {
  if (layout == Layout::ids || layout == Layout::text) return;
  for (const char* field : verdict_fields) {
    if (const Json* verdict = fields.find(field); verdict != nullptr && truth_of(*verdict) == false) {
      throw InputError(R"("{}": false marks a reply that is not to be learned; remove such rows, or the field)", field);
    }
  }
  if (layout != Layout::completion || !fields.get("prompt").is_string() || !fields.get("completion").is_string())
    return;
  for (const char* field : {"system", "tools"}) {
    if (const Json* value = fields.find(field); value == nullptr || is_empty(*value) || *value == "[]") continue;
    throw InputError(
        "{:?} needs a chat template, which a prompt and a completion that are strings do not use; to train on them as "
        "a chat, name them as instruction and output in data.columns",
        fields.name_of(field));
  }
}

}  // namespace shale
