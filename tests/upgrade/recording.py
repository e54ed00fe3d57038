"""All that a node showed at one time, to hold another node against."""

from tests.harness.waiting import eventually
from tests.upgrade import reading
from tests.upgrade.experiments import KEYS, LASTING_PHASES, PHASES
from tests.upgrade.reading import assert_same, assert_same_rows


class Recording:
    """Each check waits, since a node may refuse or lag while it converts its data."""

    def __init__(self, node):
        self.reports = {phase: reading.report(node, *phase) for phase in PHASES}
        self.exports = {phase: reading.export(node, *phase) for phase in LASTING_PHASES}
        self.logs = {key: node.log(key) for key in KEYS}
        self.epochs = {key: reading.epochs(node, key) for key in KEYS}
        self.histories = {key: node.history(key) for key in KEYS}
        self.definitions = {key: reading.definition(node, key) for key in KEYS}

    def check_report(self, node, key, phase="live"):
        expected = self.reports[key, phase]
        eventually(lambda: assert_same(reading.report(node, key, phase), expected, f"{key}'s {phase} report"))

    def check_export(self, node, key, phase="live"):
        expected, where = self.exports[key, phase], f"{key}'s {phase} export"
        eventually(lambda: assert_same_rows(reading.export(node, key, phase), expected, where))

    def check_log(self, node, key):
        eventually(lambda: assert_same_rows(node.log(key), self.logs[key], f"{key}'s log"))

    def check_past(self, node, key):
        def unchanged():
            epochs = reading.epochs(node, key)
            if key == "bandit":  # it may open another whenever an updater starts
                epochs = epochs[: len(self.epochs[key])]
            assert_same(epochs, self.epochs[key], f"{key}'s epochs")
            assert_same(node.history(key), self.histories[key], f"{key}'s history")
            assert_same(reading.definition(node, key), self.definitions[key], f"{key}'s definition")

        eventually(unchanged)

    def check_rows_and_reports(self, node):
        for phase in PHASES:
            self.check_report(node, *phase)
        for phase in LASTING_PHASES:
            self.check_export(node, *phase)
        for key in KEYS:
            self.check_log(node, key)
