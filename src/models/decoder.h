#pragma once

#include <shale/models/decoder_config.h>
#include <shale/nn/attention.h>
#include <shale/nn/head.h>
#include <shale/nn/moe/experts.h>

namespace shale {

struct Batch;

// Llama, and the families that differ from it only in their config.
class Decoder : public Module {
 public:
  // With `fp8`, the blocks multiply in fp8; the head and the routers never do.
  explicit Decoder(const DecoderConfig& config, bool fp8 = false, Partition partition = {});

  // Whether that many ranks can divide each layer, or the experts.
  static bool divides_layers(const DecoderConfig& config, int64_t ranks);
  static bool divides_experts(const DecoderConfig& config, int64_t ranks);

  // Adds the batch's next-token loss to the objective. The tape, if there is one, is then ready for backward.
  void add_loss(const Batch& batch, const Objective& objective, Tape* tape) const;
  // The logits of the token after each sequence, which the cache then holds. It must have begun the pass.
  std::vector<float> next_logits(const Batch& batch, KvCache& cache) const;

 private:
  struct Mlp {
    Linear gate_and_up;
    Linear down;
  };

  struct Block {
    Block(const Scope& scope, const DecoderConfig& config, int64_t layer, bool fp8);
    Variable operator()(const Variable& x, const Sequences& sequences, const std::shared_ptr<Balance>& balance) const;

    Unit& unit;
    RmsNorm attention_norm;
    Linear qkv;
    SelfAttention attention;
    Linear out;
    RmsNorm mlp_norm;
    std::optional<Mlp> mlp;
    std::optional<MixtureOfExperts> experts;
  };

  static std::vector<Block> declare_blocks(const Scope& layers, const DecoderConfig& config, bool fp8);
  Variable hidden_states(const Batch& batch, Tape* tape, KvCache* cache, const std::shared_ptr<Balance>& balance) const;

  DecoderConfig config_;
  TokenTable embedding_;
  std::vector<Block> blocks_;
  Scope norm_scope_;
  RmsNorm norm_;
  TokenTable head_;
};

}  // namespace shale
