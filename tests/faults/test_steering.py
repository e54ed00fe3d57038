from loadtest.faults import steering


def test_a_removal_waits_for_no_dead_node_and_the_weights_only_for_their_time(survive):
    assert not survive(steering.variant_removed_while_a_node_is_dead).unlogged


def test_events_that_wait_for_a_dead_node_keep_no_others_out(survive):
    assert not survive(steering.unmatched_events_while_a_node_is_dead).unlogged
