#pragma once

#include <deque>
#include <map>

#include <shale/data/chat/jinja/builtins.h>

namespace shale::jinja {

// The comments list a node's children. Those in brackets may be null.
enum class Op : uint8_t {
  constant,
  name,
  list,        // Items.
  tuple,       // Items.
  dict,        // Keys and values, alternating.
  attribute,   // Owner.
  item,        // Owner, key.
  slice,       // Owner, start, stop, step.
  call,        // Callee, arguments.
  method,      // Owner, arguments.
  builtin,     // What is filtered or tested, arguments.
  arithmetic,  // Left, right.
  sign,        // Operand.
  concat,      // Left, right.
  compare,     // The first operand, then a builtin for each comparison, whose one child is the next operand.
  negate,      // Operand.
  both,        // Left, right.
  either,      // Left, right.
  choose,      // Value, condition, [other value].
  capture,     // Body.

  body,        // Statements.
  print,       // Value.
  branch,      // Conditions and bodies, alternating.
  loop,        // Target, items, [condition], body, [body for no items].
  assign,      // Target, value.
  macro,       // Body, then a name for each parameter, whose child, if any, is its default.
  generation,  // Body.
  stop,
  skip,
};

struct Node {
  Op op;
  int line;
  std::vector<const Node*> children;
  // A name, an operator, or the bytes of a constant.
  std::string text;
  // Of the last children of a call.
  std::vector<std::string> keywords;
  Value constant;
  // The number of a variable.
  size_t variable = 0;
  const Builtin* builtin = nullptr;
};

constexpr size_t loop_variable = 0;

struct Syntax {
  // Owned here, so that destroying a long chain does not recurse.
  std::deque<Node> nodes;
  const Node* root = nullptr;
  // The number of each.
  std::map<std::string, size_t, std::less<>> variables{{"loop", loop_variable}};
  bool has_generation_blocks = false;
};

struct Token {
  enum class Type : uint8_t { text, open_print, open_tag, close, name, string, number, symbol, end };
  Type type;
  int line;
  std::string text;
};

// These two keep `line` at the place that they are reading, for the message of a fault.
std::vector<Token> lex(std::string_view source, int& line);
void parse(std::span<const Token> tokens, Syntax& syntax, int& line);

}  // namespace shale::jinja
