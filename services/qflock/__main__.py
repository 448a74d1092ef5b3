from qflock.cli.main import app

app(prog_name="qflock")
