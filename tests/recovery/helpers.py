from tests.harness.waiting import eventually


def done(node, *arguments):
    result = node.command(*arguments)
    assert result.returncode == 0, result
    return result.stdout


def refused(node, *arguments):
    result = node.command(*arguments)
    assert result.returncode == 1 and result.stderr.startswith("Error: "), result
    return result.stderr


def all_archived(node):
    status = node.status()
    return status["stream_bytes"] == 0 and status["journal_backlog_bytes"] == 0


def healthy(node):
    def no_problems():
        assert node.status()["problems"] == []

    eventually(no_problems, 60)


def archive_and_stop(node):
    """Afterwards its journals hold nothing that came before."""
    assert node.stop() == 0
    segments = list(node.data_dir.glob("journal/*"))
    node.start()
    eventually(lambda: not any(segment.exists() for segment in segments))
    assert node.stop() == 0


def given(answers):
    assert all(answer["enrolled"] for answer in answers.values())
    return {user: answer["variant"] for user, answer in answers.items()}
