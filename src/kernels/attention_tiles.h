#pragma once

#include <shale/kernels/dropout.h>

// The row arithmetic of blocked_attention.h. In a tile, the query heads that share one key head are neighbouring rows.
namespace shale::kernels {

struct TilePlace {
  int64_t first_query;
  int64_t first_key;
  int64_t keys;
  int64_t group;
  // Of the sequence. Queries past it are padding, and see nothing.
  int64_t length;
  int64_t window;
  bool causal;
  // Of the sequence in the batch, and of the group among all query heads.
  int64_t first_token;
  int64_t first_head;
  Drops drops;

  SHALE_SHARED int64_t query(int64_t row) const { return first_query + row / group; }
  // The columns that a row sees.
  SHALE_SHARED int64_t begin(int64_t row) const { return window > 0 ? query(row) + 1 - window - first_key : 0; }
  SHALE_SHARED int64_t end(int64_t row) const {
    return query(row) >= length ? 0 : (causal ? query(row) + 1 : length) - first_key;
  }
  SHALE_KERNEL uint32_t seed(int64_t row) const {
    return drops.seed_of(first_token + smaller(query(row), length - 1), first_head + row % group);
  }
};

// One step of a running softmax: weights relative to the row's peak so far, to which earlier results are rescaled.
struct SoftmaxTile {
  static constexpr auto name = "attention softmax";
  FloatsIn scores;
  Out weights;
  Floats peaks;
  Floats sums;
  Floats outputs;
  TilePlace place;
  int64_t head_dim;
  float scale;
  bool first_tile;

  template <class Team>
  SHALE_KERNEL void operator()(const Team& team, int64_t row) const {
    using Lanes = typename Team::Lanes;
    const int64_t begin = place.begin(row);
    const int64_t end = place.end(row);
    const float old_peak = first_tile ? lowest_logit : peaks[0][row];
    Lanes highest = -INFINITY;
    team.each(place.keys,
              [&](auto at) { highest = max(highest, only_columns(at, begin, end, at.load(scores[row]), -INFINITY)); });
    const float peak = team.max(max(highest * scale, old_peak));
    const uint32_t seed = place.seed(row);
    Lanes total = 0.0F;
    team.each(place.keys, [&](auto at) {
      const Lanes weight = only_columns(at, begin, end, exp(at.load(scores[row]) * scale - peak), 0.0F);
      total = total + weight;
      at.store(weights[row], place.drops(weight, seed, place.first_key + at.first));
    });
    const float sum = team.sum(total);
    const float shrink = first_tile || peak == old_peak ? 1.0F : expf(old_peak - peak);
    if (shrink != 1.0F) team.each(head_dim, [&](auto at) { at.store(outputs[row], at.load(outputs[row]) * shrink); });
    if (team.leads()) {
      peaks[0][row] = peak;
      sums[0][row] = first_tile ? sum : sums[0][row] * shrink + sum;
    }
  }
};

// Normalises a tile's outputs, and keeps each row's log-sum-exp for backward.
struct FinishTile {
  static constexpr auto name = "attention finish";
  FloatsIn outputs;
  FloatsIn peaks;
  FloatsIn sums;
  Out out;
  Floats log_sums;
  int64_t group;
  int64_t head_dim;

  template <class Team>
  SHALE_KERNEL void operator()(const Team& team, int64_t row) const {
    const int64_t token = row / group;
    const int64_t head = row % group;
    const float inverse = 1.0F / sums[0][row];
    team.each(head_dim, [&](auto at) { at.store(out[token] + head * head_dim, at.load(outputs[row]) * inverse); });
    if (team.leads()) log_sums[token][head] = peaks[0][row] + logf(sums[0][row]);
  }
};

// For each row, the product of the output and its gradient: the mean that softmax's backward subtracts.
struct OutputDots {
  static constexpr auto name = "attention dots";
  In out;
  In dout;
  Floats dots;
  int64_t group;
  int64_t head_dim;

  template <class Team>
  SHALE_KERNEL void operator()(const Team& team, int64_t row) const {
    const int64_t token = row / group;
    const int64_t column = row % group * head_dim;
    typename Team::Lanes products = 0.0F;
    team.each(head_dim, [&](auto at) {
      at.prefetch(out[token + 4] + column);
      products = products + at.load(out[token] + column) * at.load(dout[token] + column);
    });
    const float dot = team.sum(products);
    if (team.leads()) dots[0][row] = dot;
  }
};

struct SoftmaxTileBackward {
  static constexpr auto name = "attention softmax backward";
  FloatsIn scores;
  FloatsIn dweights;
  FloatsIn log_sums;
  FloatsIn dots;
  Out weights;
  Out dscores;
  TilePlace place;
  float scale;

  template <class Team>
  SHALE_KERNEL void operator()(const Team& team, int64_t row) const {
    const int64_t begin = place.begin(row);
    const int64_t end = place.end(row);
    const bool padding = place.query(row) >= place.length;
    const float log_sum = padding ? 0.0F : log_sums[row / place.group][row % place.group];
    const float dot = padding ? 0.0F : dots[0][row];
    const uint32_t seed = place.seed(row);
    team.each(place.keys, [&](auto at) {
      const auto weight = only_columns(at, begin, end, exp(at.load(scores[row]) * scale - log_sum), 0.0F);
      const auto kept = place.drops(weight, seed, place.first_key + at.first);
      at.store(weights[row], kept);
      at.store(dscores[row], (kept * at.load(dweights[row]) - weight * dot) * scale);
    });
  }
};

}  // namespace shale::kernels
