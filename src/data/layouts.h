#pragma once

#include <array>
#include <map>
#include <string>
#include <vector>

#include <shale/io/json.h>

// What the fields of a JSON row mean. Faults are InputErrors that do not yet say where the row is.
namespace shale {

// The fields that data.columns may find under other names.
constexpr auto row_fields =
    std::to_array<std::string_view>({"text", "messages", "tools", "system", "prompt", "completion", "instruction",
                                     "input", "output", "input_ids", "labels"});

// TRL's marks of the targets among input_ids.
inline constexpr std::array target_masks{"completion_mask", "assistant_masks"};

// For a field, the name that it has in the files.
using Columns = std::map<std::string, std::string>;

// The names of all columns that have a say in a row.
std::vector<std::string> columns_to_read(const Columns& columns);

// A value for a message: short, and with nothing that a terminal would obey.
std::string brief(const Json& value);

enum class Layout : uint8_t { ids, messages, completion, alpaca, text };

class RowFields {
 public:
  // Refuses a row with fields that would change its meaning, and that Shale cannot honor.
  RowFields(const Json& object, const Columns& columns);

  Layout layout() const;
  // Refuses a row that would teach something else than it says, in that layout.
  void refuse_unheeded_fields(Layout layout) const;

  // Null if the field is absent or null.
  const Json* find(const std::string& field) const;
  const Json& get(const std::string& field) const;
  const std::string& get_text(const std::string& field) const;

  // The row's turns, as chat templates take them. Returns how many of them are only a prompt.
  size_t read_conversation(Layout layout, Json& messages) const;
  // The turns that a model is to answer.
  Json read_prompt() const;
  // An object with the row's tools and chat_template_kwargs.
  Json template_variables() const;

 private:
  const std::string& name_of(const std::string& field) const;
  std::string present_fields() const;
  bool is_null(const std::string& field) const;
  void add_turns(const std::string& field, const char* role_of_text, Json& messages) const;
  void add_alpaca_turns(Json& messages) const;

  const Json& object_;
  const Columns& columns_;
};

}  // namespace shale
