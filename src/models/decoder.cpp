#include <shale/data/batches.h>
#include <shale/models/decoder.h>
#include <shale/nn/swiglu.h>

namespace shale {
namespace {

TokenTable declare_table(const Scope& scope, const DecoderConfig& config) {
  const int64_t block_size = config.hidden * (2 * (config.heads + config.kv_heads) * config.head_dim + 3 * config.mlp);
  return {scope, config.vocab, config.hidden, config.init_std, block_size};
}

std::optional<RmsNorm> declare_head_norm(const Scope& scope, const DecoderConfig& config) {
  if (!config.qk_norm) return std::nullopt;
  return RmsNorm(scope, config.head_dim, config.norm_eps);
}

}  // namespace

Decoder::Block::Block(const Scope& scope, const DecoderConfig& config, int64_t window, bool fp8)
    : unit(scope.unit()),
      attention_norm(scope["input_layernorm"], config.hidden, config.norm_eps),
      qkv(scope["self_attn"], config.hidden,
          {{"q_proj", config.heads * config.head_dim},
           {"k_proj", config.kv_heads * config.head_dim},
           {"v_proj", config.kv_heads * config.head_dim}},
          {config.qkv_bias, config.init_std, fp8}),
      attention{config.heads,
                config.kv_heads,
                config.head_dim,
                window,
                declare_head_norm(scope["self_attn"]["q_norm"], config),
                declare_head_norm(scope["self_attn"]["k_norm"], config)},
      out(scope["self_attn"], config.heads * config.head_dim, {{"o_proj", config.hidden}},
          {config.out_bias, config.init_std, fp8}),
      mlp_norm(scope["post_attention_layernorm"], config.hidden, config.norm_eps),
      gate_and_up(scope["mlp"], config.hidden, {{"gate_proj", config.mlp}, {"up_proj", config.mlp}},
                  {config.mlp_bias, config.init_std, fp8}),
      down(scope["mlp"], config.mlp, {{"down_proj", config.hidden}}, {config.mlp_bias, config.init_std, fp8}) {}

Variable Decoder::Block::operator()(const Variable& x, const Sequences& sequences) const {
  const Variable attended = out(attention(qkv(attention_norm(x)), sequences), x);
  // The widest activations of the block, for one GEMM.
  const auto gated = [this](const Variable& input) { return swiglu(gate_and_up(mlp_norm(input))); };
  return down(recomputed(Recompute::selective, attended, gated), attended);
}

std::vector<Decoder::Block> Decoder::declare_blocks(const Scope& layers, const DecoderConfig& config, bool fp8) {
  std::vector<Block> blocks;
  blocks.reserve(config.layers);
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    blocks.emplace_back(layers[std::to_string(layer)].new_unit(), config, config.windows.at(layer), fp8);
  }
  return blocks;
}

Decoder::Decoder(const DecoderConfig& config, bool fp8)
    : config_(config),
      embedding_(declare_table(root()["model"]["embed_tokens"], config)),
      blocks_(declare_blocks(root()["model"]["layers"], config, fp8)),
      norm_scope_(root()["model"]["norm"].new_unit()),
      norm_(norm_scope_, config.hidden, config.norm_eps),
      head_((config.tied ? embedding_ : declare_table(root()["lm_head"], config)).as_head(root()["lm_head"])) {}

void Decoder::add_loss(const Batch& batch, const Objective& objective, Tape* tape) const {
  Variable x = embedding_.look_up(batch.ids, tape, config_.pad_token);
  const Sequences sequences{std::make_shared<const std::vector<int32_t>>(batch.offsets),
                            Rotary(x.value().device(), batch.offsets, config_.rope.inverse, config_.rope.scale)};
  for (const Block& block : blocks_) {
    x = block.unit.run(x, [&block, sequences](const Variable& input) { return block(input, sequences); });
  }
  add_head_loss(norm_scope_.unit().run(x, norm_), head_, batch.targets, objective);
}

}  // namespace shale
