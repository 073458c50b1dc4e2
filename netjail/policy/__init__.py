"""What is allowed. Nothing here touches the network."""
