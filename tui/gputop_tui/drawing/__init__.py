"""Styled lines of text: what every pane is drawn with."""
