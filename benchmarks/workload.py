"""The Nature workload, which every contestant is given."""

GAME, BATCH, SAMPLES_A_STEP, WARMUP, CAPACITY = "PongNoFrameskip-v4", 32, 8, 512, 100_000
EPSILON, LEARNING_RATE, TARGET_PERIOD_STEPS = 0.1, 1e-4, 10_000
STEPS_AN_UPDATE = BATCH // SAMPLES_A_STEP
NATURE_WEIGHTS = 1_687_206  # with Pong's six actions
