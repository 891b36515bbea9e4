#pragma once

#include <shale/kernels/rms_norm.h>

namespace shale::kernels {

// A row of `cos` and `sin` for each token, which has a position on each axis. `frequencies` has a row for each axis.
struct RotaryAngles {
  static constexpr auto name = "rotary angles";
  Indices positions;
  FloatsIn frequencies;
  Floats cos;
  Floats sin;
  int64_t axes;
  int64_t half;
  float scale;

  template <class Team>
  SHALE_KERNEL void operator()(const Team& team, int64_t token) const {
    team.each(half, [&](auto at) {
      typename Team::Lanes angle = 0.0F;
      for (int64_t axis = 0; axis < axes; ++axis) {
        angle = angle + at.load(frequencies[axis]) * static_cast<float>(positions[0][token * axes + axis]);
      }
      at.store(cos[token], cosine(angle) * scale);
      at.store(sin[token], sine(angle) * scale);
    });
  }
};

// The two halves of a head. As in transformers, column i turns with column i + half.
template <class Lanes>
struct Halves {
  Lanes low;
  Lanes high;

  template <class At, class Row>
  SHALE_KERNEL static Halves load(const At& at, Row head, int64_t half) {
    return {at.load(head), at.load(head + half)};
  }
  template <class At, class Row>
  SHALE_KERNEL static void prefetch(const At& at, Row head, int64_t half) {
    at.prefetch(head);
    at.prefetch(head + half);
  }
  template <class At, class Row>
  SHALE_KERNEL void store(const At& at, Row head, int64_t half) const {
    at.store(head, low);
    at.store(head + half, high);
  }

  SHALE_KERNEL Halves turned(const Lanes& cos, const Lanes& sin) const {
    return {low * cos - high * sin, high * cos + low * sin};
  }
  SHALE_KERNEL Lanes dot(const Halves& other) const { return low * other.low + high * other.high; }
  SHALE_KERNEL Halves operator*(const Halves& other) const { return {low * other.low, high * other.high}; }
  SHALE_KERNEL Halves operator*(float factor) const { return {low * factor, high * factor}; }
  SHALE_KERNEL Halves operator-(const Halves& other) const { return {low - other.low, high - other.high}; }
};

// Rotates each head of each token, after an RMS norm of the head if there is a weight. An item is one head.
struct RotateHeads {
  static constexpr auto name = "rotate heads";
  In x;
  In norm_weight;
  FloatsIn cos;
  FloatsIn sin;
  Out y;
  int64_t heads;
  int64_t half;
  float eps;

  template <class Team>
  SHALE_KERNEL void operator()(const Team& team, int64_t item) const {
    using Head = Halves<typename Team::Lanes>;
    const int64_t token = item / heads;
    const int64_t column = (item - token * heads) * 2 * half;
    float inverse = 1;
    if (norm_weight) {
      typename Team::Lanes squares = 0.0F;
      team.each(half, [&](auto at) {
        const Head value = Head::load(at, x[token] + column, half);
        squares = squares + value.dot(value);
      });
      inverse = inverse_rms(team, squares, 2 * half, eps);
    }
    team.each(half, [&](auto at) {
      Head::prefetch(at, x[token + 1] + column, half);
      Head value = Head::load(at, x[token] + column, half);
      if (norm_weight) value = value * inverse * Head::load(at, norm_weight[0], half);
      value.turned(at.load(cos[token]), at.load(sin[token])).store(at, y[token] + column, half);
    });
  }
};

// An item is one head of a group of tokens, and leaves its share of the weight's gradient in one row of
// `dweight_partials`. Without a weight, neither that nor x is used.
struct RotateHeadsBackward {
  static constexpr auto name = "rotate heads backward";
  In x;
  In norm_weight;
  FloatsIn cos;
  FloatsIn sin;
  In dy;
  Out dx;
  Floats dweight_partials;
  Chunks groups;
  int64_t heads;
  int64_t half;
  float eps;

  template <class Team>
  SHALE_KERNEL void operator()(const Team& team, int64_t item) const {
    using Head = Halves<typename Team::Lanes>;
    const int64_t group = item / heads;
    const int64_t column = (item - group * heads) * 2 * half;
    const int64_t first = groups.first(group);
    for (int64_t token = first; token < first + groups.count(group); ++token) {
      const auto turned_back = [&](auto at) {
        return Head::load(at, dy[token] + column, half).turned(at.load(cos[token]), 0.0F - at.load(sin[token]));
      };
      if (!norm_weight) {
        team.each(half, [&](auto at) { turned_back(at).store(at, dx[token] + column, half); });
        continue;
      }
      typename Team::Lanes squares = 0.0F;
      typename Team::Lanes g_times_x = 0.0F;
      team.each(half, [&](auto at) {
        const Head value = Head::load(at, x[token] + column, half);
        squares = squares + value.dot(value);
        g_times_x = g_times_x + value.dot(turned_back(at) * Head::load(at, norm_weight[0], half));
      });
      const float inverse = inverse_rms(team, squares, 2 * half, eps);
      const float pull = rms_pull(team, g_times_x, 2 * half, inverse);
      team.each(half, [&](auto at) {
        const Head value = Head::load(at, x[token] + column, half);
        Head::prefetch(at, x[token + groups.width] + column, half);
        Head::prefetch(at, dy[token + groups.width] + column, half);
        const Head upstream = turned_back(at) * inverse;
        const Head gradient = upstream * Head::load(at, norm_weight[0], half) - value * pull;
        add_to_partial(at, dweight_partials[item], upstream.low * value.low, token == first);
        add_to_partial(at, dweight_partials[item] + half, upstream.high * value.high, token == first);
        gradient.store(at, dx[token] + column, half);
      });
    }
  }
};

}  // namespace shale::kernels
