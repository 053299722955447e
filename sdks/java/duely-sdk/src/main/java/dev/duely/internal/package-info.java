/**
 * The SDK's workings. What is public here serves its other packages, and may change at any time.
 */
package dev.duely.internal;
