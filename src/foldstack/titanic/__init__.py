"""The Titanic competition, written against the public interface only."""
