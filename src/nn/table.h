#pragma once

#include <shale/nn/parameter.h>

namespace shale {

class TableHome;

enum class TablePlacement : uint8_t { automatic, row_wise, table_wise, column_wise, replicated };

struct TableOptions {
  Init init{.std = 0.01F};
  TablePlacement placement = TablePlacement::automatic;
  // How many ids an example looks up, on average. It tells the planner the table's traffic.
  double ids_per_example = 1;
};

// The declaration of an embedding table that is in no unit and is never gathered: ranks exchange ids and rows.
struct Table {
  Table(const Source& source, TableOptions table_options) : weight(source.shape, {source}), options(table_options) {}

  Parameter weight;
  TableOptions options;
  // Whoever holds its rows, once the model is sharded.
  TableHome* home = nullptr;
};

}  // namespace shale
