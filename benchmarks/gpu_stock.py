"""DQN's update as it is commonly written: stock PyTorch in float32, with a replay of frame stacks in host memory."""

import copy
from collections.abc import Callable

import numpy as np
import torch
from torch import nn
from window import Window
from workload import LEARNING_RATE, NATURE_WEIGHTS

ACTIONS, TARGET_PERIOD_UPDATES = 6, 2500


def stock_loop(seconds: float, clock: Callable[[], float], device: str, batch: int, rows: int) -> Window:
    """The frames are noise, which costs what a game does."""
    online = nn.Sequential(
        *(nn.Conv2d(4, 32, 8, 4), nn.ReLU(), nn.Conv2d(32, 64, 4, 2), nn.ReLU(), nn.Conv2d(64, 64, 3), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(3136, 512), nn.ReLU(), nn.Linear(512, ACTIONS)),
    ).to(device)
    assert sum(each.numel() for each in online.parameters()) == NATURE_WEIGHTS
    target, optimizer = copy.deepcopy(online), torch.optim.Adam(online.parameters(), LEARNING_RATE)
    rng = np.random.default_rng(0)
    stacks, actions = rng.integers(256, size=(rows + 1, 4, 84, 84), dtype=np.uint8), rng.integers(ACTIONS, size=rows)
    rewards, discounts = rng.random(rows, np.float32), np.full(rows, 0.99, np.float32)

    window, updates = Window(seconds), 0
    while not window.closes(clock(), 0, updates * batch):
        for _ in range(8):  # Reading the clock waits for the device.
            at = rng.integers(rows, size=batch)
            drawn = stacks[at], actions[at], rewards[at], discounts[at], stacks[at + 1]
            state, action, reward, discount, after = (torch.as_tensor(each, device=device) for each in drawn)
            with torch.no_grad():
                goal = reward + discount * target(after / 255).amax(1)
            loss = nn.functional.huber_loss(online(state / 255).gather(1, action[:, None]).squeeze(1), goal)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            updates += 1
            if updates % TARGET_PERIOD_UPDATES == 0:
                target.load_state_dict(online.state_dict())
    return window
