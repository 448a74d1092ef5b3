apiVersion: v2
name: qflock
description: A learner, its actors and a replay service, for value-based reinforcement learning
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
