# A linear method: Sarsa(λ) on tiles. The velocities are unbounded, so the tiles need to be told their range.
env: CartPole-v1
algo: sarsa
features:
  kind: tiles
  bounds: [null, [-3, 3], null, [-3.5, 3.5]]
steps: 2_000_000
until_return: 475
