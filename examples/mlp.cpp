// Learns sin(x) * cos(y), with a loop of its own: mpirun -np 2 mlp
#include <cmath>
#include <random>

#include <shale/shale.h>

using namespace shale;

struct Mlp : Module {
  Linear in{root()["in"], 2, 64};
  OwnUnit<Linear> hidden{root()["hidden"], 64, 64};
  Linear out{root()["out"], 64, 1};

  Variable operator()(const Variable& x) const { return out(gelu(hidden(gelu(in(x))))); }
};

void learn(const World& world) {
  Mlp mlp;  // On meta: it has no memory yet.
  Fsdp fsdp(world, mlp, {.optimizer = {.lr = 3e-3}, .output = {.dir = "runs/mlp"}});
  fsdp.materialize();

  constexpr int64_t rows = 64;
  while (fsdp.steps() < 300) {
    std::mt19937 random(fsdp.steps() * world.size() + world.rank());
    std::uniform_real_distribution<float> coordinate(-2, 2);
    std::vector<float> points;
    std::vector<float> heights;
    for (int64_t row = 0; row < rows; ++row) {
      points.insert(points.end(), {coordinate(random), coordinate(random)});
      heights.push_back(std::sin(points[2 * row]) * std::cos(points[2 * row + 1]));
    }

    Pass pass = fsdp.train_pass();
    const Variable loss = mse_loss(mlp(pass.input(points, {rows, 2})), pass.target(heights, {rows, 1}));
    pass.backward(loss);
    fsdp.clip_grad_norm(1);
    fsdp.step();

    if (fsdp.steps() % 100 != 0) continue;
    fsdp.save();
    const double mean_loss = fsdp.sum(loss.item()) / world.size();
    if (world.rank() == 0) fmt::print("step {}: loss {:.5f}\n", fsdp.steps(), mean_loss);
  }
  fsdp.export_model("runs/mlp/model");
}

int main() { return run_ranks(learn); }
