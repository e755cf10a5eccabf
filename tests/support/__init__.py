"""What the tests share: made-up traffic, a scripted provider and ways to run the command."""
