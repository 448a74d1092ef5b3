"""DQN on PyTorch."""
