"""What gputop tells a user of trouble: failures, each with a code and a fix, and warnings."""
