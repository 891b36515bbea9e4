#pragma once

#include <shale/parallel/tables/placement.h>
#include <shale/parallel/tables/sparse_gradient.h>

namespace shale {

// What this rank holds of a table.
struct TableShard {
  Table* table;
  TablePlan plan;
  TablePiece piece;
  bool trained;
  // In fp32, in the piece's shape.
  Tensor values;
  // Adagrad's, with one value for each of the piece's rows. Ranks that divide the columns each keep a copy.
  Tensor state;
  SparseGradient gradient;

  bool replicated() const { return plan.placement == TablePlacement::replicated; }
  bool divides_columns() const { return plan.placement == TablePlacement::column_wise; }
};

}  // namespace shale
