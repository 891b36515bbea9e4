#pragma once

#include <future>
#include <optional>
#include <vector>

#include <shale/data/formats/chunk.h>
#include <shale/data/row.h>
#include <shale/data/tokenizer/tokenizer.h>
#include <shale/io/json.h>

namespace shale {

// The rows of a chunk, at their full length. A part of a document is one row.
struct EncodedChunk {
  std::vector<Row> rows;
  // Bytes of text for which the tokenizer has no token.
  int64_t dropped_bytes = 0;
};

// Checks rows and turns them into tokens. Each thread needs its own.
class RowEncoder {
 public:
  // The tokenizer is asked for only when there is text.
  RowEncoder(std::shared_future<Tokenizer> tokenizer, int64_t vocab_size)
      : tokenizer_(std::move(tokenizer)), vocab_size_(vocab_size) {}

  // A fault is an InputError that names the file and the line.
  EncodedChunk encode(const Chunk& chunk);

  Encoder& text_encoder();

 private:
  void encode_json_rows(const Chunk& chunk);
  void encode_document(const Chunk& chunk);

  // The layouts of a JSON row. Their faults do not yet say where the row is.
  Row encode_json_row(const Json& object);
  Row encode_ids(const Json& object) const;
  Row encode_text(std::string_view text, bool starts = true, bool ends = true);

  std::vector<int32_t> read_tokens(const Json& list, std::string_view key) const;

  std::shared_future<Tokenizer> tokenizer_;
  int64_t vocab_size_;
  std::optional<Encoder> encoder_;
  EncodedChunk result_;
};

}  // namespace shale
