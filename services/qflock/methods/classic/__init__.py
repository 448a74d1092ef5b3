"""The methods of the textbooks: linear, least-squares, small networks, trees and neighbours."""
