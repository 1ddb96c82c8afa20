// Compiled once for each layout.
namespace stand_in {
extern const bool CLASSIC = IS_CLASSIC;
}
