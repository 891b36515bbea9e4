#pragma once

#include <shale/models/decoder_config.h>
#include <shale/nn/attention.h>
#include <shale/nn/head_loss.h>
#include <shale/nn/linear.h>

namespace shale {

struct Batch;

// Llama, and the families that differ from it only in their config: Mistral, Qwen2 and Qwen3.
class Decoder : public Module {
 public:
  // With `fp8`, the blocks multiply in fp8; the head never does.
  explicit Decoder(const DecoderConfig& config, bool fp8 = false);

  // Adds the batch's next-token loss to the objective. The tape, if there is one, is then ready for backward.
  void add_loss(const Batch& batch, const Objective& objective, Tape* tape) const;

 private:
  struct Block {
    Block(const Scope& scope, const DecoderConfig& config, int64_t window, bool fp8);
    Variable operator()(const Variable& x, const Sequences& sequences) const;

    Unit& unit;
    RmsNorm attention_norm;
    Linear qkv;
    SelfAttention attention;
    Linear out;
    RmsNorm mlp_norm;
    Linear gate_and_up;
    Linear down;
  };

  static std::vector<Block> declare_blocks(const Scope& layers, const DecoderConfig& config, bool fp8);

  DecoderConfig config_;
  TokenTable embedding_;
  std::vector<Block> blocks_;
  Scope norm_scope_;
  RmsNorm norm_;
  TokenTable head_;
};

}  // namespace shale
