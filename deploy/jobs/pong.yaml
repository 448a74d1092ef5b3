# The default job. docs/settings.md lists every key.
env: PongNoFrameskip-v4
preset: quick
until_return: 18
