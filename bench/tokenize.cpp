// Shale's side of tokenize_race.py. Each text in the file TEXTS ends with the byte 0xff.
//   tokenize_bench FOLDER TEXTS THREADS    prints what tokenizing them took
//   tokenize_bench FOLDER TEXTS            prints each one's ids, and the text that those decode to
#include <chrono>
#include <ctime>
#include <fstream>
#include <mutex>
#include <thread>

#include <fmt/format.h>

#include <shale/data/tokenizer/tokenizer.h>
#include <shale/io/json.h>

namespace shale {
namespace {

void print_tokens(const Tokenizer& tokenizer, std::istream& texts) {
  Encoder encoder(tokenizer);
  for (std::string text; std::getline(texts, text, '\xff');) {
    std::vector<int32_t> ids = tokenizer.prefix;
    encoder.encode(text, ids);
    ids.insert(ids.end(), tokenizer.suffix.begin(), tokenizer.suffix.end());
    fmt::print("[[{}],{}]\n", fmt::join(ids, ","), quote_json(tokenizer.decode(ids)));
  }
}

// getrusage would count the memory of the process that started this one.
int64_t peak_memory_kib() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") continue;
  status >> word;
  return std::stoll(word);
}

void print_cost(const Tokenizer& tokenizer, std::istream& texts, int thread_count) {
  std::mutex reading;
  const auto next = [&](std::string& text) {
    const std::lock_guard lock(reading);
    return static_cast<bool>(std::getline(texts, text, '\xff'));
  };
  const auto work = [&] {
    Encoder encoder(tokenizer);
    for (std::string text; next(text);) {
      std::vector<int32_t> ids;
      encoder.encode(text, ids);
    }
  };
  const auto start = std::chrono::steady_clock::now();
  const std::clock_t cpu_start = std::clock();
  std::vector<std::jthread> threads(thread_count);
  for (std::jthread& thread : threads) thread = std::jthread(work);
  threads.clear();
  fmt::print("{} {} {}\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count(),
             static_cast<double>(std::clock() - cpu_start) / CLOCKS_PER_SEC, peak_memory_kib() / 1024);
}

}  // namespace
}  // namespace shale

int main(int argc, char** argv) {
  std::ifstream texts(argc > 2 ? argv[2] : "", std::ios::binary);
  if (!texts) {
    fmt::print(stderr, "usage: tokenize_bench FOLDER TEXTS [THREADS]\n");
    return 2;
  }
  const auto tokenizer = shale::Tokenizer::load(argv[1]);
  if (argc > 3) {
    shale::print_cost(tokenizer, texts, std::stoi(argv[3]));
  } else {
    shale::print_tokens(tokenizer, texts);
  }
}
