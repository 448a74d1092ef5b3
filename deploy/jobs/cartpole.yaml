# DQN on a small problem: the quickest way to see a deployment work.
env: CartPole-v1
steps: 300_000
until_return: 475
