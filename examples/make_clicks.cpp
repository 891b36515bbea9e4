// Writes rows in the format of Criteo's click logs, with clicks that a model can learn: make_clicks ROWS [uniform]
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <random>
#include <string>

int main(int argc, char** argv) {
  if (argc < 2) {
    std::fputs("usage: make_clicks ROWS [uniform] > clicks.tsv\n", stderr);
    return 2;
  }
  const bool uniform = argc > 2 && std::string(argv[2]) == "uniform";
  std::mt19937_64 random(0);
  std::uniform_real_distribution<double> fraction;
  for (int64_t row = std::stoll(argv[1]); row > 0; --row) {
    std::string fields;
    double logit = -1;
    for (int column = 0; column < 13; ++column) {
      const auto count = static_cast<int>(std::exp(5 * fraction(random))) - 1;
      if (column < 2) logit += (column == 0 ? 0.5 : -0.5) * std::log1p(count);
      fields += '\t' + std::to_string(count);
    }
    for (int column = 0; column < 26; ++column) {
      // From ten kinds to ten million. Unless they are uniform, kind k turns up about 1/k as often as the first.
      const double kinds = std::pow(10, 1 + column % 7);
      const auto kind =
          static_cast<uint32_t>(uniform ? 1 + (kinds - 1) * fraction(random) : std::pow(kinds, fraction(random)));
      const uint32_t hash = (kind + 7919 * column) * 0x9e3779b1U;
      if (column % 7 < 2) logit += (hash >> 31U) == 0 ? 0.6 : -0.6;
      std::string hex(8, ' ');
      std::snprintf(hex.data(), hex.size() + 1, "%08x", hash);
      // Some values are missing, as in the real logs.
      fields += column > 20 && fraction(random) < 0.1 ? "\t" : '\t' + hex;
    }
    std::printf("%d%s\n", fraction(random) < 1 / (1 + std::exp(-logit)) ? 1 : 0, fields.c_str());
  }
}
