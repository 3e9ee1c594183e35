"""Operations on tensors that own no weights."""
